"""Graph to plan to LLVM IR to machine code. `pipeline` lists the steps."""
