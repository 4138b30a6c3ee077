//! Boards of the catalog's types on this machine, and stand-ins for their programs that need NumPy.

use crate::board;
use crate::support::Rig;
use std::os::unix::fs::PermissionsExt;

/// A catalog type without its hardware, and one board of it. It ends in `---`.
pub fn without_hardware(board_type: &str, changes: &str) -> String {
    let bare = "arch: null, devices: null, settings: null, sensors: null";
    format!("{{kind: board-type, name: {board_type}, extends: {board_type}, {bare}, {changes}}}\n---\n")
        + &board(&format!("{board_type}-01"), board_type)
}

/// Makes `@TMP@/bin/python-with-onnx` start the Python of the toolchain `onnxruntime`, and puts that folder on `PATH`.
pub fn install_python(rig: &mut Rig) {
    let step = "{kind: step, name: interpreter, toolchain: onnxruntime, run: 'command -v python > {{ out }}/path'}";
    rig.write("recipes/interpreter.yaml", step);
    rig.run(&["run", "interpreter"]).exits(0);
    let python = rig.read("out/interpreter/path");
    let folder = rig.outside("bin");
    std::fs::create_dir(&folder).unwrap();
    install(rig, "python-with-onnx", &format!("#!/bin/sh\nOPENBLAS_NUM_THREADS=1 exec {} \"$@\"\n", python.trim()));
    rig.set_env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
}

/// Writes a program into the folder of `install_python`.
pub fn install(rig: &Rig, name: &str, script: &str) {
    let path = rig.outside("bin").join(name);
    std::fs::write(&path, script).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// A script of `files/` as a program, which runs under `python-with-onnx`.
pub fn install_script(rig: &Rig, name: &str, file: &str, env: &str) {
    let path = format!("{}/tests/models/files/{file}", env!("CARGO_MANIFEST_DIR"));
    let python = rig.outside("bin/python-with-onnx");
    install(rig, name, &format!("#!/bin/sh\n{env} exec '{}' -B '{path}' \"$@\"\n", python.display()));
}
