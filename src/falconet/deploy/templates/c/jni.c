/* The native methods of {{ Name }}.kt. It needs no jni.h: the JNI specification numbers its functions. */
#include "{{ name }}.h"

typedef void *const *const *environment;
typedef void *object;
#define JNI(number, result, ...) ((result (*)(environment, __VA_ARGS__))(*env)[number])
#define new_byte_array(size) JNI(176, object, int32_t)(env, size)
#define set_bytes(array, size, bytes) \
    JNI(208, void, object, int32_t, int32_t, const char *)(env, array, 0, size, bytes)
#define buffer_address(buffer) JNI(230, uint8_t *, object)(env, buffer)
#define buffer_capacity(buffer) JNI(231, int64_t, object)(env, buffer)

#define METHOD(result, method, ...) \
    __attribute__((visibility("default"))) result \
    Java_falconet_{{ Name }}_##method(environment env, object self, __VA_ARGS__)

typedef struct { uint8_t *start; size_t size; } span;

/* A buffer that is null or not direct holds nothing. */
static span contents(environment env, object buffer) {
    uint8_t *start = buffer ? buffer_address(buffer) : 0;
    return (span){start, start ? (size_t)buffer_capacity(buffer) : 0};
}

/* Java's callers must not be able to make the library read past a buffer. */
static int holds(span plane, int64_t row_bytes, int64_t rows, int64_t stride) {
    return (rows - 1) * stride + row_bytes <= (int64_t)plane.size;
}

/* Labels go as UTF-8 bytes, since JNI's own strings spell NUL and emoji in another way. */
static object bytes(environment env, const char *text, size_t size) {
    object array = text ? new_byte_array((int32_t)size) : 0;
    if (array) set_bytes(array, (int32_t)size, text);
    return array;
}

METHOD(int32_t, nativeLoad, object model, object weights, int32_t threads) {
    const span memory = contents(env, model), file = contents(env, weights);
    if (weights && !file.start) return {{ NAME }}_ERROR_ARGUMENT;
    const int result = {{ name }}_load(memory.start, memory.size, file.start, file.size, {{ NAME }}_CPU_BEST);
    return result < 0 ? result : {{ name }}_start_threads(memory.start, threads);
}

/* The model's memory, if the buffer is large enough to be that. */
static void *loaded(environment env, object model) {
    const span memory = contents(env, model);
    return memory.size < {{ NAME }}_MEMORY_SIZE ? 0 : memory.start;
}

METHOD(void, nativeClose, object model) { {{ name }}_stop_threads(loaded(env, model)); }

METHOD(int32_t, nativeWorkspaceSize, int32_t width, int32_t height) {
    return (int32_t){{ name }}_workspace_size(width, height);
}

METHOD(object, nativeLabel, object model, int32_t class_id) {
    size_t size = 0;
    const char *label = {{ name }}_label(loaded(env, model), class_id, &size);
    return bytes(env, label, size);
}

METHOD(object, nativeErrorText, int32_t code) {
    const char *text = {{ name }}_error_text(code);
    size_t size = 0;
    while (text[size]) size++;
    return bytes(env, text, size);
}

/* `u` and `v` are null, or the planes of an Android camera frame whose chroma is `step` apart. */
METHOD(int32_t, nativePredict, object model, object pixels, int32_t width, int32_t height,
    int32_t stride, int32_t format, object u, object v, int32_t chroma_stride, int32_t step,
    int32_t colours, float min_confidence, int32_t top, object workspace, object answers) {
    const span first = contents(env, pixels), room = contents(env, workspace);
    const span results = contents(env, answers), blue = contents(env, u), red = contents(env, v);
    const int64_t half_width = ((int64_t)width + 1) / 2, half_height = ((int64_t)height + 1) / 2;
    const {{ name }}_options options = {min_confidence, top};
    {{ name }}_image image = {first.start, width, height, stride, format, 0, 0, 0, colours};
    int fits;
    if (u || v) {
        const int64_t row_bytes = (half_width - 1) * step + 1;
        const int v_first = step == 2 && red.start + 1 == blue.start;
        image.format = step == 1 ? {{ NAME }}_I420 : v_first ? {{ NAME }}_NV21 : {{ NAME }}_NV12;
        image.chroma = v_first ? red.start : blue.start;
        image.chroma_v = red.start;
        image.chroma_stride = chroma_stride;
        fits = (step == 1 || v_first || (step == 2 && blue.start + 1 == red.start))
            && chroma_stride > 0 && holds(first, width, height, stride)
            && holds(blue, row_bytes, half_height, chroma_stride)
            && holds(red, row_bytes, half_height, chroma_stride);
    } else if (format >= {{ NAME }}_NV12) {
        const int64_t half = ((int64_t)stride + 1) / 2, luma = (int64_t)stride * height;
        fits = format == {{ NAME }}_I420 ? holds(first, luma + half_width, 2 * half_height, half)
            : holds(first, luma + 2 * half_width, half_height, 2 * half);
    } else {
        const int size = format == {{ NAME }}_GREY ? 1 : format >= {{ NAME }}_RGBA ? 4 : 3;
        fits = holds(first, (int64_t)width * size, height, stride);
    }
    if (!fits) return {{ NAME }}_ERROR_IMAGE;
    return {{ name }}_predict(loaded(env, model), &image, &options, room.start, room.size,
        ({{ name }}_answer *)results.start, (int)(results.size / sizeof({{ name }}_answer)));
}
