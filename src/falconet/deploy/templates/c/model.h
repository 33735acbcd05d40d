/* {{ "Finds objects in" if detects else "Classifies" }} a photo. Written by falconet export, for {{ platform.name }}.
 *
 * The library allocates nothing and has no global state. Once a model is loaded, any number of
 * threads may predict with it, each in a workspace of its own. Memory needs no special alignment.
 */
#ifndef FALCONET_{{ name }}_H
#define FALCONET_{{ name }}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define {{ NAME }}_CLASSES {{ classes }}
#define {{ NAME }}_DETECTS {{ detects | int }}
#define {{ NAME }}_MAX_ANSWERS {{ most_answers }}
#define {{ NAME }}_MAX_THREADS {{ threads }}
/* The memory that holds a loaded model. On some CPUs its end is never touched. */
#define {{ NAME }}_MEMORY_SIZE {{ memory_bytes }}
/* Enough workspace for any image of up to {{ usual_side }} pixels a side. */
#define {{ NAME }}_WORKSPACE_SIZE {{ workspace_bytes }}
/* A weights file fits the library that was exported with the same id. */
#define {{ NAME }}_CODE_ID "{{ code_id }}"

/* Functions that give an int give one of these negative numbers when they fail. */
enum {
    {{ NAME }}_OK = 0,
{% for error, text in errors.items() %}
    {{ NAME }}_ERROR_{{ error.name }} = {{ error.value }}{{ "," if not loop.last }} /* {{ text }} */
{% endfor %}
};

/* A byte a channel. Alpha is ignored. The last three have chroma at half the width and height. */
enum {
{% for format in formats %}
    {{ NAME }}_{{ format.name }} = {{ format.value }}{{ "," if not loop.last }}
{% endfor %}
};

/* The colours of NV12, NV21 and I420. Luma runs from 16 to 235, or in the FULL ones from 0 to 255. */
enum {
{% for colour in colours %}
    {{ NAME }}_{{ colour.name }} = {{ colour.value }}{{ "," if not loop.last }}
{% endfor %}
};

/* The kernel sets in this library, fastest first. */
enum {
    {{ NAME }}_CPU_BEST = 0,
{% for cpu in cpus %}
    {{ NAME }}_CPU_{{ cpu | upper | replace("-", "_") }} = {{ loop.index }}{{ "," if not loop.last }}
{% endfor %}
};

typedef struct {{ name }}_image {
    const uint8_t *pixels; /* the top row; of a camera's frame, its luma */
    int32_t width, height; /* from 1 to {{ longest_side }} */
    int32_t stride;        /* bytes from one row to the next */
    int32_t format;
    /* The rest is for NV12, NV21 and I420. Leave it zero for one buffer of planes in BT.601. */
    const uint8_t *chroma;   /* the plane of pairs, or I420's U; NULL if it follows the luma */
    const uint8_t *chroma_v; /* I420's V; NULL if it follows U */
    int32_t chroma_stride;   /* 0 for `stride` rounded up to even, or in I420 for half of that */
    int32_t colours;
} {{ name }}_image;

typedef struct {{ name }}_options {
    float min_confidence; /* from 0 to 1 */
{% if detects %}
    int32_t top;          /* the most boxes to give, or 0 for all */
{% else %}
    int32_t top;          /* how many classes to give, or 0 for five{{ " and any others that apply" if multi_label }} */
{% endif %}
} {{ name }}_options;

/* The threshold where no options are given. */
#define {{ NAME }}_DEFAULT_CONFIDENCE {{ default_confidence }}f

typedef struct {{ name }}_answer {
    int32_t class_id;
    float confidence; /* a probability */
    float xyxy[4];    /* left, top, right and bottom in the image's pixels{{ "" if detects else ": the whole image" }} */
} {{ name }}_answer;

{% if embeds %}
/* Unpack the weights into `model`, which is {{ NAME }}_MEMORY_SIZE bytes of yours, for the fastest
 * kernels that this CPU runs. The memory must then stay where it is. */
int {{ name }}_init(void *model, size_t model_size);

/* As {{ name }}_init, with a choice of kernels. `weights` may be NULL, for the library's own. */
{% else %}
/* Check the contents of {{ name }}.weights, and unpack them into `model`, which is {{ NAME }}_MEMORY_SIZE
 * bytes of yours and must then stay where it is. `weights` is not needed afterwards. `cpu` is
 * usually {{ NAME }}_CPU_BEST. After an error, a model that was loaded there still works. */
{% endif %}
int {{ name }}_load(void *model, size_t model_size, const void *weights, size_t weights_size, int cpu);

/* The workspace for an image of this size in any format, or 0 if the size is not valid. */
size_t {{ name }}_workspace_size(int width, int height);

/* Write up to `capacity` answers, best first, and give their number. `options` may be NULL. */
int {{ name }}_predict(void *model, const {{ name }}_image *image, const {{ name }}_options *options,
    void *workspace, size_t workspace_size, {{ name }}_answer *answers, int capacity);

/* A class's name in UTF-8, or NULL if there is no such class. `size` may be NULL. */
const char *{{ name }}_label(const void *model, int class_id, size_t *size);

/* One of the network's own outputs, from the last prediction in this workspace, or NULL.
{% for shape in output_shapes %}
 * Output {{ loop.index0 }} has {{ shape | join(" x ") }} values.
{% endfor %}
 */
const float *{{ name }}_output(const void *model, const void *workspace, int index);

/* The name of the kernel set that a loaded model uses, or NULL. */
const char *{{ name }}_cpu(const void *model);

/* Let up to `count` threads, the caller's among them, share each prediction. Gives how many will:
 * {{ NAME }}_MAX_THREADS at most, which falconet export --threads sets. One caller at a time has
 * their help. Stop them before the model is freed or loaded again, and not while it predicts. */
int {{ name }}_start_threads(void *model, int count);
void {{ name }}_stop_threads(void *model);

/* A sentence for any error code. */
const char *{{ name }}_error_text(int code);

#ifdef __cplusplus
}
#endif
#endif
