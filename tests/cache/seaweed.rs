//! SeaweedFS on loopback: one server for the test program, and a bucket for each test.

use crate::support::{Rig, conda_forge, wait_until};
use reqwest::Method;
use reqwest::blocking::{Client, ClientBuilder};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use serde_json::json;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

pub const SECRET: &str = "s3cret-of-the-bucket";
/// A variable that moves the server from loopback to an address that pods can reach.
pub const ADDRESS: &str = "BOARDRIG_TEST_S3_ADDRESS";
const VALID: Duration = Duration::from_secs(600);

/// It ends, and clears its folder, when this program's end closes its stdin.
static SERVER: LazyLock<(String, Child)> = LazyLock::new(|| {
    let weed = conda_forge(&["seaweedfs"]).join("weed");
    let ip = std::env::var(ADDRESS).unwrap_or("127.0.0.1".to_owned());
    let dir = tempfile::Builder::new().prefix("boardrig-s3-").tempdir().unwrap().keep();
    let identity = |name: &str, actions: &[&str]| json!({"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": actions});
    let identities = [identity("writer", &["Admin", "Read", "Write", "List"]), identity("reader", &["Read", "List"])];
    std::fs::write(dir.join("s3.json"), json!({"identities": identities}).to_string()).unwrap();
    let options =
        ["s3", "master", "volume", "filer"].map(|part| [".port", ".port.grpc"].map(|port| format!("-{part}{port}")));
    let free = options.as_flattened().iter().map(|option| (option, free_port()));
    let ports: Vec<_> = free
        .collect::<Vec<_>>()
        .into_iter()
        .map(|(option, held)| (option, held.local_addr().unwrap().port()))
        .collect();
    let mut command = Command::new("sh");
    command.args(["-c", r#""$@" >log 2>&1 </dev/null & read -r _; kill -9 $!; wait; rm -rf "$PWD""#, "sh"]).arg(weed);
    command.args(["server", "-dir=.", &format!("-ip={ip}"), &format!("-ip.bind={ip}"), "-master.telemetry=false"]);
    command.args([
        "-master.volumeSizeLimitMB=256",
        "-volume.max=1000",
        "-volume.minFreeSpace=0",
        "-master.electionTimeout=1s",
    ]);
    command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
    command.args(ports.iter().map(|(option, port)| format!("{option}={port}")));
    let child =
        command.current_dir(dir).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    (format!("http://{ip}:{}", ports[0].1), child)
});

/// It is below those that the kernel hands out, so no other test's connection takes it before the server has started.
fn free_port() -> TcpListener {
    let attempts = std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", fastrand::u16(11_000..21_000))));
    attempts.flatten().next().unwrap()
}

pub struct Bucket {
    pub endpoint: String,
    pub name: String,
    bucket: rusty_s3::Bucket,
    writer: Credentials,
}

fn request(method: Method, url: url::Url, body: Vec<u8>) -> reqwest::Result<Vec<u8>> {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| ClientBuilder::from(boardrig_core::http::client()).no_proxy().build().unwrap());
    Ok(CLIENT.request(method, url).body(body).send()?.error_for_status()?.bytes()?.into())
}

impl Bucket {
    pub fn new() -> Bucket {
        let (endpoint, name) = (SERVER.0.clone(), format!("rig-{:x}", fastrand::u64(..)));
        let bucket =
            rusty_s3::Bucket::new(endpoint.parse().unwrap(), UrlStyle::Path, name.clone(), "us-east-1").unwrap();
        let writer = Credentials::new("writer", SECRET);
        let succeeds = |method, url| request(method, url, vec![0; 0]).is_ok();
        wait_until("the bucket is made", || succeeds(Method::PUT, bucket.create_bucket(&writer).sign(VALID)));
        let probe = bucket.put_object(Some(&writer), "probe").sign(VALID);
        // A new server takes one object, and then stalls every write until it is 15 s old.
        for what in ["the bucket takes data", "the server has warmed up"] {
            wait_until(what, || request(Method::PUT, probe.clone(), vec![0; 100_000]).is_ok());
        }
        let bucket = Bucket { endpoint, name, bucket, writer };
        bucket.delete("probe");
        bucket
    }

    /// A checkout of its own that uses this bucket.
    pub fn rig(&self, recipes: &str) -> Rig {
        let mut rig = Rig::new(recipes);
        rig.write("boardrig.yaml", self.settings());
        for (name, value) in
            [("AWS_ACCESS_KEY_ID", "writer"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("NO_PROXY", "127.0.0.1")]
        {
            rig.set_env(name, value);
        }
        rig
    }

    pub fn settings(&self) -> String {
        format!("format: 1\ncache: {{s3: {{endpoint: \"{}\", bucket: {}}}}}\n", self.endpoint, self.name)
    }

    pub fn list(&self, prefix: &str) -> Vec<String> {
        let mut action = self.bucket.list_objects_v2(Some(&self.writer));
        action.with_prefix(prefix);
        let page = String::from_utf8(request(Method::GET, action.sign(VALID), Vec::new()).unwrap()).unwrap();
        ListObjectsV2::parse_response(&page).unwrap().contents.into_iter().map(|object| object.key).collect()
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        request(Method::GET, self.bucket.get_object(Some(&self.writer), name).sign(VALID), Vec::new()).unwrap()
    }

    pub fn put(&self, name: &str, content: Vec<u8>) {
        request(Method::PUT, self.bucket.put_object(Some(&self.writer), name).sign(VALID), content).unwrap();
    }

    pub fn delete(&self, name: &str) {
        request(Method::DELETE, self.bucket.delete_object(Some(&self.writer), name).sign(VALID), Vec::new()).unwrap();
    }

    /// Changes one bit in the middle of an object.
    pub fn flip(&self, name: &str) {
        let mut content = self.get(name);
        let middle = content.len() / 2;
        content[middle] ^= 1;
        self.put(name, content);
    }
}
