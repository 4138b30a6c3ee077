//! Secrets reach the image, and nothing else.

use crate::*;

const FILES: &str = r#"{from: ./files/root, to: /}, {text: "psk=@secret:WIFI@\n", to: /etc/wifi}, {text: "key=\n", to: /etc/app},
    {edit: /etc/app, replace: [{regex: "^key=", with: "key=@secret:WIFI@"}], append: ["again=@secret:WIFI@"]},
    {run: 'echo "it is $WIFI"; printf %s "$WIFI" | rev > /etc/derived; ln -s "$WIFI" "/etc/$WIFI.psk"'}"#;
const MORE: &str =
    "secrets: {WIFI: {env: LAB_WIFI}, HASH: {file: ./files/hash}}\nusers: {lab: {password_hash: '@secret:HASH@'}}";

#[test]
fn a_secret_is_in_the_image_and_in_no_other_file() {
    let mut rig = with_root(FILES, MORE);
    busybox_root(&rig);
    rig.write("recipes/files/hash", "$6$salt$madeuphash\r\n");
    rig.run(&["run", "card"]).exits(1).says("LAB_WIFI is not in the environment");
    rig.set_env("LAB_WIFI", "");
    rig.run(&["run", "card"]).exits(1).says("the secret WIFI is empty");
    rig.set_env("LAB_WIFI", "made-up$1-key");
    build(&rig, "card");
    assert_eq!(debugfs(&rig, "p1", "cat /etc/wifi"), "psk=made-up$1-key");
    assert_eq!(stat(&rig, "p1", "/etc/wifi"), "0600 0:0");
    assert_eq!(debugfs(&rig, "p1", "cat /etc/app"), "key=made-up$1-key\nagain=made-up$1-key");
    assert_eq!(debugfs(&rig, "p1", "cat /etc/derived"), "yek-1$pu-edam");
    assert!(debugfs(&rig, "p1", "cat /etc/shadow").contains("lab:$6$salt$madeuphash:"));
    assert!(rig.read(".boardrig/logs/image/card.log").contains("it is ***"));

    let holders =
        "grep -rlaF -e made-up -e madeuphash out .boardrig ../cache ../home 2>/dev/null | xargs stat -c '%a %s'";
    let size = rig.path("out/card/card.img").metadata().unwrap().len();
    assert!(rig.sh(holders).lines().all(|line| line.ends_with(&format!("00 {size}"))), "{}", rig.sh(holders));
    let manifest: Value = serde_json::from_str(&rig.read("out/card/card.manifest.json")).unwrap();
    let files = &manifest["partitions"][0]["files"];
    let paths = ["/etc/wifi", "/etc/app", "/etc/derived", "/etc/shadow", "/bin/busybox"];
    assert_eq!(
        paths.map(|path| files[path].as_object().unwrap().contains_key("sha256")),
        [false, false, false, false, true]
    );

    assert_eq!(rig.json(&["run", "card"], 0).status("image/card"), "cached");
    rig.set_env("LAB_WIFI", "another");
    assert_eq!(rig.json(&["run", "card"], 0).status("image/card"), "built");
}

#[test]
fn a_misspelt_secret_is_caught_before_the_build() {
    let rig = with_root("{text: '@secret:WIFY@', to: /a}", "secrets: [WIFI]");
    rig.run(&["check"]).exits(2).says("did you mean `WIFI`?");
    rig.recipes(&root_recipe("{text: '{{ secrets.WIFI }}', to: /a}", "secrets: [WIFI]"));
    rig.run(&["check"]).exits(2).says("write `@secret:WIFI@` where its value belongs");
}
