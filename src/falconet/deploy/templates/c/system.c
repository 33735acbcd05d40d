/* What the library asks of the CPU and the system. It needs no header, so no SDK. */
typedef __SIZE_TYPE__ size_t;

{% if platform.baseline.architecture == "x86_64" %}
typedef struct { unsigned a, b, c, d; } registers;

static registers cpuid(unsigned leaf, unsigned part) {
    registers r;
    __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(part));
    return r;
}

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* A bit for each kernel set that this CPU runs. */
unsigned {{ name }}_usable_sets(void) {
    const registers none = {0, 0, 0, 0}, basic = cpuid(1, 0), extended = cpuid(0x80000001, 0);
    const registers newer = cpuid(0, 0).a >= 7 ? cpuid(7, 0) : none;
    const registers newest = newer.a >= 1 ? cpuid(7, 1) : none;
    /* Wide registers are usable only if the system saves them. */
    unsigned saved = 0, unused;
    if (basic.c >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    /* The compiler takes AVX2 to imply SSE3 to SSE4.2, CX16, POPCNT and AVX. */
    const int avx2 = has_all(saved, 0x06) && has_all(basic.c, 0x10982201) && newer.b >> 5 & 1;
    const int fma = basic.c >> 12 & 1, movbe = basic.c >> 22 & 1, f16c = basic.c >> 29 & 1;
    const int bmi = newer.b >> 3 & 1, bmi2 = newer.b >> 8 & 1, lzcnt = extended.c >> 5 & 1;
    const int avxvnni = newest.a >> 4 & 1;
    const int avx512f = has_all(saved, 0xe6) && newer.b >> 16 & 1;
    const int avx512dq = newer.b >> 17 & 1, avx512cd = newer.b >> 28 & 1;
    const int avx512bw = newer.b >> 30 & 1, avx512vl = newer.b >> 31 & 1;
    const int avx512vnni = newer.c >> 11 & 1;
{% elif platform.is_apple %}
int sysctlbyname(const char *, void *, size_t *, void *, size_t);

static int has(const char *feature) {
    int found = 0;
    size_t size = sizeof found;
    return sysctlbyname(feature, &found, &size, 0, 0) == 0 && found;
}

/* A bit for each kernel set that this CPU runs. */
unsigned {{ name }}_usable_sets(void) {
{% for feature, key in apple_names.items() %}
{# Early systems do not list even the features that every one of their CPUs has. #}
    const int {{ feature }} = {{ 1 if feature in platform.baseline.features else 'has("%s")' % key }};
{% endfor %}
{% else %}
unsigned long getauxval(unsigned long);

/* A bit for each kernel set that this CPU runs. */
unsigned {{ name }}_usable_sets(void) {
{% for feature, (key, bit) in linux_bits.items() if feature in targets[0].features %}
    const int {{ feature }} = getauxval({{ key }}) >> {{ bit }} & 1;
{% endfor %}
{% endif %}
    unsigned sets = 0;
{% for target in targets %}
    if ({{ target.features | join(" && ") or 1 }}) sets |= 1u << {{ loop.index0 }};
{% endfor %}
    return sets;
}

{% if platform.system == "windows" %}
/* Windows grows a stack a page at a time, so touch each page of a new frame of rax bytes. */
__attribute__((naked)) void {{ name }}_probe_stack(void) {
    __asm__("   push %rcx; push %rax; lea 24(%rsp), %rcx\n"
            "1: cmp $4096, %rax; jb 2f\n"
            "   sub $4096, %rcx; test %rax, (%rcx); sub $4096, %rax; jmp 1b\n"
            "2: sub %rax, %rcx; test %rax, (%rcx)\n"
            "   pop %rax; pop %rcx; ret");
}

{% endif %}
{% if embeds %}
{% set symbol = ("_" if platform.is_apple else "") ~ name ~ "_weights" %}
{% if platform.is_apple %}
__asm__(".const\n.private_extern {{ symbol }}\n"
{% elif platform.system == "windows" %}
__asm__(".section .rdata, \"dr\"\n"
{% else %}
__asm__(".section .rodata\n.hidden {{ symbol }}\n"
{% endif %}
        ".globl {{ symbol }}\n.p2align 4\n{{ symbol }}:\n.incbin \"weights\"\n.text");

{% endif %}
{% if threads > 1 %}
{% include "c/workers.c" %}
{% endif %}
