"""From a graph to a schedule of kernel calls: layout, lowering, fusion, threads and memory."""
