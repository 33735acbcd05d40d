/* Prints what a photo shows, as the line of JSON that falconet predict --json prints.
 *
 *     cc -O2 example.c lib{{ name }}.a -o example{{ " -lpthread" if threads > 1 and platform.system == "linux" }}
 *     ./example photo.ppm [--conf C] [--top K] [--threads N] [--time RUNS]{{ " [--weights FILE]" if not embeds }}
 */
#define _CRT_SECURE_NO_WARNINGS
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef _WIN32
#include <windows.h>
#endif

#include "{{ name }}.h"

static void fail(const char *subject, const char *reason) {
    fprintf(stderr, "error: %s: %s\n", subject, reason);
    exit(1);
}

static int checked(int result) {
    if (result < 0) fail("{{ name }}", {{ name }}_error_text(result));
    return result;
}

static void *allocate(size_t size) {
    void *memory = malloc(size ? size : 1);
    if (!memory) fail("{{ name }}", "out of memory");
    return memory;
}

/* Reading a photo */

/* A number of a PPM header, and the one space after it. A comment runs from # to the line's end. */
static long header_number(FILE *file) {
    long number = -1;
    for (int c; (c = getc(file)) != EOF;) {
        if (c == '#') {
            while (c != '\n' && c != '\r' && c != EOF) c = getc(file);
        } else if (isdigit(c) && number < 1000000) {
            number = (number < 0 ? 0 : number * 10) + (c - '0');
        } else if (!isspace(c)) {
            return -1;
        } else if (number >= 0) {
            break;
        }
    }
    return number;
}

/* A sample on the scale of 0 to 255, rounded as Python rounds it. */
static uint8_t scaled(long sample, long white) {
    const double level = sample < white ? (double)sample / (double)white * 255 : 255;
    const int whole = (int)level;
    return (uint8_t)(whole + (level - whole > 0.5 || (level - whole == 0.5 && whole % 2)));
}

static {{ name }}_image read_ppm(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, strerror(errno));
    const int kind = getc(file) == 'P' ? getc(file) : 0;
    if (kind != '6' && kind != '5') fail(path, "not a binary PPM or PGM file, which starts P6 or P5");
    const long width = header_number(file), height = header_number(file);
    const long white = header_number(file);
    if (width < 1 || height < 1 || white < 1 || white > 65535) fail(path, "its header is damaged");
    if (!{{ name }}_workspace_size((int)width, (int)height)) fail(path, "a side is over {{ longest_side }} pixels");

    {{ name }}_image image;
    memset(&image, 0, sizeof image);
    image.width = (int32_t)width;
    image.height = (int32_t)height;
    image.stride = image.width * (kind == '6' ? 3 : 1);
    image.format = kind == '6' ? {{ NAME }}_RGB : {{ NAME }}_GREY;
    const size_t size = (size_t)image.stride * (size_t)height;
    uint8_t *pixels = (uint8_t *)allocate(size);
    size_t count = white == 255 ? fread(pixels, 1, size, file) : 0;
    for (int c; count < size && (c = getc(file)) != EOF; count++) {
        pixels[count] = scaled(white > 255 ? c * 256L + getc(file) : c, white);
    }
    if (feof(file) || count < size) fail(path, "it ends before its last pixel");
    fclose(file);
    image.pixels = pixels;
    return image;
}

/* Printing JSON as Python does */

/* The character that starts these bytes. A stray byte becomes a lone surrogate. */
static long next_character(const unsigned char **text, const unsigned char *end) {
    static const long least[] = {0, 0x80, 0x800, 0x10000};
    const long first = *(*text)++;
    const int more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : first >= 0xc0 ? 1 : 0;
    if (first < 0x80) return first;
    long c = first & (0x3f >> more);
    for (int i = 0; i < more; i++) {
        if (*text + i == end || (*text)[i] >> 6 != 2) return 0xdc00 + first;
        c = c << 6 | ((*text)[i] & 0x3f);
    }
    if (!more || first > 0xf4 || c < least[more] || c > 0x10ffff || c >> 11 == 0x1b) {
        return 0xdc00 + first;
    }
    *text += more;
    return c;
}

static void print_text(const char *text, size_t size) {
    static const char plain[] = "\"\\\b\f\n\r\t", escaped[] = "\"\\bfnrt";
    const unsigned char *next = (const unsigned char *)text, *end = next + size;
    putchar('"');
    while (next < end) {
        const long c = next_character(&next, end);
        const char *found = c > 0 && c < 128 ? strchr(plain, (int)c) : NULL;
        if (found) printf("\\%c", escaped[found - plain]);
        else if (c >= ' ' && c <= '~') putchar((int)c);
        else if (c < 0x10000) printf("\\u%04lx", c);
        else printf("\\u%04lx\\u%04lx", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
    }
    putchar('"');
}

/* The fewest digits that read back as the same number. */
static void print_number(double number) {
    char text[40];
    if (number != number) {
        printf("NaN");
        return;
    }
    int digits = 0;
    do snprintf(text, sizeof text, "%.*e", digits++, number);
    while (digits < 17 && strtod(text, NULL) != number);
    const char *mark = strchr(text, 'e');
    const int exponent = mark ? atoi(mark + 1) : 0, decimals = digits - 1 - exponent;
    if (exponent < -4) printf("%s", text);
    else printf("%.*f", decimals > 1 ? decimals : 1, number);
}

static void print_answers(
    const char *source, const void *model, const {{ name }}_answer *answers, int count
) {
    printf("{\"source\": ");
    print_text(source, strlen(source));
    printf(", \"class_id\": [");
    for (int i = 0; i < count; i++) printf("%s%d", i ? ", " : "", (int)answers[i].class_id);
    printf("], \"label\": [");
    for (int i = 0; i < count; i++) {
        size_t size;
        const char *label = {{ name }}_label(model, answers[i].class_id, &size);
        printf("%s", i ? ", " : "");
        print_text(label, size);
    }
    printf("], \"confidence\": [");
    for (int i = 0; i < count; i++) {
        printf("%s", i ? ", " : "");
        print_number(answers[i].confidence);
    }
{% if detects %}
    printf("], \"xyxy\": [");
    for (int i = 0; i < count; i++) {
        for (int edge = 0; edge < 4; edge++) {
            printf("%s", edge ? ", " : i ? ", [" : "[");
            print_number(answers[i].xyxy[edge]);
        }
        printf("]");
    }
{% endif %}
    printf("]}\n");
}

/* Timing */

static double milliseconds(void) {
#ifdef _WIN32
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (double)now.QuadPart * 1e3 / (double)rate.QuadPart;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
#endif
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Using the library */

{% if not embeds %}
/* By default the weights lie beside the program, or else in the current folder. */
static FILE *open_weights(const char *path, const char *program) {
    FILE *file = NULL;
    if (!path) {
        char beside[4096];
        int folder = (int)strlen(program);
        while (folder && !strchr("/\\", program[folder - 1])) folder--;
        path = "{{ name }}.weights";
        snprintf(beside, sizeof beside, "%.*s%s", folder, program, path);
        file = fopen(beside, "rb");
    }
    if (!file && !(file = fopen(path, "rb"))) fail(path, strerror(errno));
    return file;
}

static void load(void *model, FILE *file) {
    const long size = getc(file) == EOF || fseek(file, 0, SEEK_END) ? 0 : ftell(file);
    void *weights = allocate((size_t)size);
    rewind(file);
    const size_t count = fread(weights, 1, (size_t)size, file);
    fclose(file);
    checked({{ name }}_load(model, {{ NAME }}_MEMORY_SIZE, weights, count, {{ NAME }}_CPU_BEST));
    free(weights);
}

{% endif %}
static double option_value(char **option, double low, double high) {
    char *end;
    const double number = strtod(option[1], &end);
    if (end == option[1] || *end || !(number >= low && number <= high)) {
        fail(option[0], high > 1 ? "expected a count from 1" : "expected a number from 0 to 1");
    }
    return number;
}

int main(int argc, char **argv) {
    const char *usage =
        "example PHOTO.ppm [--conf C] [--top K] [--threads N] [--time RUNS]{{ " [--weights FILE]" if not embeds }}";
    {{ name }}_options options = { {{- NAME }}_DEFAULT_CONFIDENCE, 0};
    int threads = {{ NAME }}_MAX_THREADS, runs = 0;
{% if not embeds %}
    const char *weights = NULL;
{% endif %}
    if (argc % 2 || !strcmp(argv[1], "--help")) fail("usage", usage);
    for (char **option = argv + 2; *option; option += 2) {
        if (!strcmp(*option, "--conf")) options.min_confidence = (float)option_value(option, 0, 1);
        else if (!strcmp(*option, "--top")) options.top = (int32_t)option_value(option, 1, 1e8);
        else if (!strcmp(*option, "--threads")) threads = (int)option_value(option, 1, 1e8);
        else if (!strcmp(*option, "--time")) runs = (int)option_value(option, 1, 1e8);
{% if not embeds %}
        else if (!strcmp(*option, "--weights")) weights = option[1];
{% endif %}
        else fail("usage", usage);
    }
    const {{ name }}_image image = read_ppm(argv[1]);

    void *model = allocate({{ NAME }}_MEMORY_SIZE);
{% if embeds %}
    checked({{ name }}_init(model, {{ NAME }}_MEMORY_SIZE));
{% else %}
    load(model, open_weights(weights, argv[0]));
{% endif %}
    threads = checked({{ name }}_start_threads(model, threads));

    static {{ name }}_answer answers[{{ NAME }}_MAX_ANSWERS];
    const size_t size = {{ name }}_workspace_size(image.width, image.height);
    void *workspace = allocate(size);
    const int count = checked(
        {{ name }}_predict(model, &image, &options, workspace, size, answers, {{ NAME }}_MAX_ANSWERS));
    print_answers(argv[1], model, answers, count);

    double *times = (double *)allocate((size_t)runs * sizeof *times);
    for (int run = 0; run < runs; run++) {
        const double start = milliseconds();
        {{ name }}_predict(model, &image, &options, workspace, size, answers, {{ NAME }}_MAX_ANSWERS);
        times[run] = milliseconds() - start;
    }
    if (runs) {
        qsort(times, (size_t)runs, sizeof *times, ascending);
        fprintf(stderr, "%.3f ms, the median of %d runs (fastest %.3f), on %s with %d thread%s\n",
            times[runs / 2], runs, times[0], {{ name }}_cpu(model), threads, threads > 1 ? "s" : "");
    }

    {{ name }}_stop_threads(model);
    free(times);
    free(workspace);
    free(model);
    free((void *)image.pixels);
    return 0;
}
