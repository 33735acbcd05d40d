// Written by falconet export. The native methods are bound to this package and this class's name.
package falconet

import java.nio.ByteBuffer
import java.nio.ByteOrder

/**
 * {{ "Finds objects in" if detects else "Classifies" }} photos, with {{ shared or "lib" ~ name ~ ".a" }}. Calls from several threads take turns.
 *
{% if not embeds %}
 * [weights] is the contents of {{ name }}.weights.
{% endif %}
 * Up to [threads] threads share each photo, until [close]. A bad argument throws an
 * IllegalArgumentException, and a CPU that the library was not built for an IllegalStateException.
 */
class {{ Name }} @JvmOverloads constructor({{ "weights: ByteArray, " if not embeds }}threads: Int = MAX_THREADS) : AutoCloseable {
    /** [confidence] is a probability, and the box is in the image's pixels{{ "" if detects else ": the whole image" }}. */
    data class Answer(
        val classId: Int,
        val label: String,
        val confidence: Float,
        val left: Float,
        val top: Float,
        val right: Float,
        val bottom: Float
    )

    /** A Bitmap in ARGB_8888 copies out as RGBA. The last three have their planes in one buffer. */
    enum class Format(internal val pixelBytes: Int) {
        RGB(3), BGR(3), RGBA(4), BGRA(4), GREY(1), NV12(1), NV21(1), I420(1)
    }

    /** Luma runs from 16 to 235, or in the FULL ones from 0 to 255, as Android's cameras give it. */
    enum class Colours { {{ colours | map(attribute="name") | join(", ") }} }

    private val model = ByteBuffer.allocateDirect({{ memory_bytes }})
    private val answers = ByteBuffer.allocateDirect({{ most_answers }} * ANSWER_BYTES).order(ByteOrder.nativeOrder())
    private var workspace = ByteBuffer.allocateDirect(0)
    private var copy = ByteBuffer.allocateDirect(0)

    init {
        checked(nativeLoad(model, {{ "null" if embeds else "ByteBuffer.allocateDirect(weights.size).put(weights)" }}, threads))
    }

    val labels: List<String> = List({{ classes }}) { String(nativeLabel(model, it), Charsets.UTF_8) }

    /**
     * The answers, best first, for a direct buffer that holds an image from its first byte on.
     * [top] is the most to give, or 0 for {{ "all" if detects else "five and any others that apply" if multi_label else "five" }}.
     */
    @JvmOverloads @Synchronized
    fun predict(
        pixels: ByteBuffer,
        width: Int,
        height: Int,
        format: Format = Format.RGBA,
        stride: Int = width * format.pixelBytes,
        minConfidence: Float = DEFAULT_CONFIDENCE,
        top: Int = 0,
        colours: Colours = Colours.BT601_FULL
    ): List<Answer> {
        require(pixels.isDirect) { "pixels must be a direct ByteBuffer, or a ByteArray" }
        return read(
            nativePredict(
                model, pixels, width, height, stride, format.ordinal, null, null, 0, 0,
                colours.ordinal, minConfidence, top, workspaceFor(width, height), answers
            )
        )
    }

    /** The same for an array, which is copied. */
    @JvmOverloads @Synchronized
    fun predict(
        pixels: ByteArray,
        width: Int,
        height: Int,
        format: Format = Format.RGBA,
        stride: Int = width * format.pixelBytes,
        minConfidence: Float = DEFAULT_CONFIDENCE,
        top: Int = 0,
        colours: Colours = Colours.BT601_FULL
    ): List<Answer> {
        if (copy.capacity() != pixels.size) copy = ByteBuffer.allocateDirect(pixels.size)
        copy.duplicate().put(pixels)
        return predict(copy, width, height, format, stride, minConfidence, top, colours)
    }

    /** The same for the three planes of a camera's YUV_420_888 frame, which are read in place. */
    @JvmOverloads @Synchronized
    fun predictYuv(
        y: ByteBuffer,
        u: ByteBuffer,
        v: ByteBuffer,
        width: Int,
        height: Int,
        yRowStride: Int,
        uvRowStride: Int,
        uvPixelStride: Int,
        minConfidence: Float = DEFAULT_CONFIDENCE,
        top: Int = 0,
        colours: Colours = Colours.BT601_FULL
    ): List<Answer> = read(
        nativePredict(
            model, y, width, height, yRowStride, 0, u, v, uvRowStride, uvPixelStride,
            colours.ordinal, minConfidence, top, workspaceFor(width, height), answers
        )
    )

    /** Stops the extra threads. The model then still works, on the caller's thread. */
    @Synchronized
    override fun close() = nativeClose(model)
{% if threads > 1 %}

    // The threads wait in the model's memory, so they must end before it is collected.
    protected fun finalize() = close()
{% endif %}

    private fun workspaceFor(width: Int, height: Int): ByteBuffer {
        val size = nativeWorkspaceSize(width, height)
        require(size > 0) { "the image is $width x $height, but a side must be from 1 to {{ longest_side }}" }
        if (workspace.capacity() < size) workspace = ByteBuffer.allocateDirect(size)
        return workspace
    }

    private fun read(count: Int): List<Answer> = List(checked(count)) { row ->
        fun number(field: Int) = answers.getFloat(row * ANSWER_BYTES + 4 * field)
        val classId = answers.getInt(row * ANSWER_BYTES)
        Answer(classId, labels[classId], number(1), number(2), number(3), number(4), number(5))
    }

    private fun checked(result: Int): Int {
        if (result >= 0) return result
        val text = String(nativeErrorText(result), Charsets.UTF_8)
        check(result != {{ Error.CPU.value }} && result != {{ Error.THREADS.value }}) { text }
        throw IllegalArgumentException(text)
    }

    private external fun nativeLoad(model: ByteBuffer, weights: ByteBuffer?, threads: Int): Int
    private external fun nativeClose(model: ByteBuffer)
    private external fun nativeWorkspaceSize(width: Int, height: Int): Int
    private external fun nativeLabel(model: ByteBuffer, classId: Int): ByteArray
    private external fun nativeErrorText(code: Int): ByteArray
    private external fun nativePredict(
        model: ByteBuffer, pixels: ByteBuffer, width: Int, height: Int, stride: Int, format: Int,
        u: ByteBuffer?, v: ByteBuffer?, chromaStride: Int, step: Int, colours: Int,
        minConfidence: Float, top: Int, workspace: ByteBuffer, answers: ByteBuffer
    ): Int

    companion object {
        const val MAX_THREADS = {{ threads }}
        const val DEFAULT_CONFIDENCE = {{ default_confidence }}f
        private const val ANSWER_BYTES = 24

        init {
            System.loadLibrary("{{ name }}")
        }
    }
}
