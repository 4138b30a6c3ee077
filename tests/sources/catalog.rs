use crate::names;
use crate::support::Rig;

#[test]
#[ignore = "slow"]
fn the_quickstarts_sources_come_from_their_real_places() {
    let rig = Rig::new("");
    let targets = ["run", "source/fashion-mnist", "source/resnet18-weights", "source/sample-photos"];
    rig.json(&targets, 0);
    let size = |path: &str| rig.path(path).metadata().unwrap().len();
    assert_eq!(size("out/fashion-mnist/train-images-idx3-ubyte"), 16 + 60_000 * 28 * 28);
    assert_eq!(size("out/fashion-mnist/t10k-labels-idx1-ubyte"), 8 + 10_000);
    assert_eq!(names(&rig.path("out/resnet18-weights")), ["model.safetensors"]);
    assert_eq!(names(&rig.path("out/sample-photos")).len(), 6);
    rig.json(&[&targets[..], &["--offline", "--locked"]].concat(), 0);
}
