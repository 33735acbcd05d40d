/* Runs the library under an emulator, with no C library, for the parity check.
 *
 * In: the kernel set and the weights file; then any number of requests, each with its pixels.
 * Out: the result of loading; then for each request a count, answers with labels, and the outputs.
 */
#include "{{ name }}.h"

{% if architecture == "x86_64" %}
enum { READ = 0, WRITE = 1, EXIT = 60 };
#define REGISTERS(X) X(number, "rax") X(a, "rdi") X(b, "rsi") X(c, "rdx")
#define TRAP __asm__ volatile("syscall" : "+r"(r_number) : "r"(r_a), "r"(r_b), "r"(r_c) : "rcx", "r11", "memory"); return r_number;
__asm__(".globl _start\n_start: mov %rsp, %rdi\ncall start");
{% else %}
{% if architecture == "aarch64" %}
enum { READ = 63, WRITE = 64, EXIT = 93 };
#define REGISTERS(X) X(number, "x8") X(a, "x0") X(b, "x1") X(c, "x2")
__asm__(".globl _start\n_start: mov x0, sp\nbl start");
{% else %}
enum { READ = 3, WRITE = 4, EXIT = 1 };
#define REGISTERS(X) X(number, "r7") X(a, "r0") X(b, "r1") X(c, "r2")
__asm__(".globl _start\n.type _start, %function\n_start: mov r0, sp\nbl start");
{% endif %}
#define TRAP __asm__ volatile("svc 0" : "+r"(r_a) : "r"(r_number), "r"(r_b), "r"(r_c) : "memory"); return r_a;
{% endif %}
#define BIND(value, name) register long r_##value __asm__(name) = value;

static long system_call(long number, long a, long b, long c) { REGISTERS(BIND) TRAP }

/* The end of the input ends the program. */
static void transfer(long direction, const void *start, size_t size) {
    for (const char *next = start, *end = next + size; next < end;) {
        const long count = system_call(direction, direction == WRITE, (long)next, end - next);
        if (count <= 0) system_call(EXIT, count != 0, 0, 0);
        next += count;
    }
}

static void write_number(int32_t number) { transfer(WRITE, &number, sizeof number); }

static const unsigned long *auxiliary_vector;

unsigned long getauxval(unsigned long key) {
    for (const unsigned long *entry = auxiliary_vector; entry[0]; entry += 2) {
        if (entry[0] == key) return entry[1];
    }
    return 0;
}

/* No thread is started here, so one runs every task. */
{% for function in thread_functions %}
void {{ function }}(void) { __builtin_trap(); }
{% endfor %}

static uint8_t model[{{ NAME }}_MEMORY_SIZE], input[{{ most_input }}], workspace[{{ most_workspace }}];
static {{ name }}_answer answers[{{ NAME }}_MAX_ANSWERS];

void start(const unsigned long *stack) {
    auxiliary_vector = stack + stack[0] + 2;
    while (*auxiliary_vector++) {}

    struct { int32_t cpu, size; } load;
    transfer(READ, &load, sizeof load);
    transfer(READ, input, load.size);
    write_number({{ name }}_load(model, sizeof model, load.size ? input : 0, load.size, load.cpu));
    for (;;) {
        struct { int32_t size, width, height, stride, format, colours; {{ name }}_options options; } request;
        transfer(READ, &request, sizeof request);
        transfer(READ, input, request.size);
        const {{ name }}_image image = {
            input, request.width, request.height, request.stride, request.format, 0, 0, 0, request.colours};
        const size_t room = {{ name }}_workspace_size(image.width, image.height);
        const int count =
            {{ name }}_predict(model, &image, &request.options, workspace, room, answers, {{ NAME }}_MAX_ANSWERS);
        write_number(count);
        for (int i = 0; i < count; i++) {
            size_t size;
            const char *label = {{ name }}_label(model, answers[i].class_id, &size);
            transfer(WRITE, &answers[i], sizeof answers[i]);
            write_number((int32_t)size);
            transfer(WRITE, label, size);
        }
{% for size in output_bytes %}
        if (count >= 0) transfer(WRITE, {{ name }}_output(model, workspace, {{ loop.index0 }}), {{ size }});
{% endfor %}
    }
}
