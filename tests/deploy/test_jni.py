"""The JNI entry points on a desktop JVM, declared as the Kotlin class declares them."""

import re
import subprocess
from pathlib import Path

import numpy as np
from support.libraries import AWKWARD, Loaded, exported, image_of, need

from falconet.deploy.interface import ERROR_TEXTS, Error, Format

JAVA_TYPES = {"Int": "int", "Float": "float", "ByteArray": "byte[]", "": "void"}
WIDTH, HEIGHT = 30, 20
PROGRAM = """
package falconet;
import java.nio.*;
import java.nio.file.*;
import java.util.*;

public class Model {
    NATIVES
    ByteBuffer model = ByteBuffer.allocateDirect(MEMORY), frame, workspace;
    ByteBuffer answers = ByteBuffer.allocateDirect(24).order(ByteOrder.nativeOrder());

    void ask(ByteBuffer pixels, int stride, int format, ByteBuffer u, ByteBuffer v, int step) {
        int count = nativePredict(model, pixels, 30, 20, stride, format,
            u, v, 15 * step, step, 0, 0, 0, workspace, answers);
        System.out.println(count < 0 ? count : answers.getInt(4));
    }

    ByteBuffer part(int start, int size) { return frame.slice(start, size); }

    void run(byte[] bytes) {
        frame = ByteBuffer.allocateDirect(bytes.length).put(bytes).clear();
        System.out.println(nativeLoad(model, null, 2));
        workspace = ByteBuffer.allocateDirect(nativeWorkspaceSize(30, 20));
        for (int i = 0; i < 5; i++)
            System.out.println(HexFormat.of().formatHex(nativeLabel(model, i)));
        System.out.println(new String(nativeErrorText(-4)));
        for (int shortfall = 0; shortfall < 2; shortfall++) {
            ask(part(0, 2400 - shortfall), 120, 2, null, null, 0);
            for (int format = 5; format < 8; format++)
                ask(part(0, 900 - shortfall), 30, format, null, null, 0);
            ask(part(0, 600), 30, 0, part(600, 299), part(601, 299 - shortfall), 2);
            ask(part(0, 600), 30, 0, part(601, 299 - shortfall), part(600, 299), 2);
            ask(part(0, 600 - shortfall), 30, 0, part(600, 150), part(750, 150), 1);
        }
        ask(ByteBuffer.allocate(2400), 120, 2, null, null, 0);
        ask(frame, 30, 0, part(600, 299), part(900, 299), 2);
        nativeClose(model);
    }

    public static void main(String[] arguments) throws Exception {
        System.loadLibrary("model");
        new Model().run(Files.readAllBytes(Path.of(arguments[0])));
    }
}
"""


def native_methods(kotlin):
    def java(kind):
        return JAVA_TYPES.get(kind, kind)

    for name, parameters, result in re.findall(
        r"external fun (\w+)\(([^)]*)\)(?:: (\w+))?", kotlin
    ):
        listed = ", ".join(
            f"{java(kind)} {x}" for x, kind in re.findall(r"(\w+): (\w+)", parameters)
        )
        yield f"native {java(result)} {name}({listed});"


def test_a_jvm_gets_the_librarys_answers_and_labels(tmp_path):
    export = exported("classifier", threads=2, jni=True)
    kotlin = Path(export.output, "Model.kt").read_text()
    assert re.findall(r"(\w+)\(\d\)", kotlin.split("enum class Format")[1])[:8] == [
        *Format.__members__
    ]
    program = PROGRAM.replace("NATIVES", "\n".join(native_methods(kotlin)))
    (tmp_path / "Model.java").write_text(program.replace("MEMORY", str(export.memory_bytes)))
    data = np.random.default_rng(0).integers(0, 256, 4 * WIDTH * HEIGHT, np.uint8)
    data.tofile(tmp_path / "frame")
    options = ("-Xcheck:jni", "-XX:TieredStopAtLevel=1", f"-Djava.library.path={export.output}")
    command = [need("java"), *options, "Model.java", "frame"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    library = Loaded(export)

    def best(format, stride):
        image = image_of(data.reshape(-1, stride), format)
        image.width, image.height = WIDTH, HEIGHT
        return library.predict(image)["confidence"][0].view(np.int32)

    frames = [best(format, WIDTH) for format in (Format.NV12, Format.NV21, Format.I420)]
    assert len(set(frames)) == 3
    assert lines[0] == "2"
    assert tuple(bytes.fromhex(x).decode() for x in lines[1:6]) == AWKWARD
    assert lines[6] == ERROR_TEXTS[Error.CPU]
    answers = [best(Format.RGBA, 4 * WIDTH), *frames, *frames]
    assert [*map(int, lines[7:])] == answers + [Error.IMAGE] * 9
