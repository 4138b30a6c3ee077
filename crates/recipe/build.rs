//! The catalog is embedded in the binary, so a change to it must rebuild the binary.

fn main() {
    for folder in ["recipes", "boards", "images", "pipelines", "reports"] {
        println!("cargo::rerun-if-changed=../../{folder}");
    }
}
