//! A bucket in memory that is as strict as some services are, which SeaweedFS is not.

use crate::support::Rig;
use std::collections::{HashMap, HashSet};
use tiny_http::{Header, Method, Request, Response, Server};

const RECIPES: &str = "
{kind: toolchain, name: tools, host: {tools: [head]}}
---
{kind: step, name: big, toolchain: tools, run: 'head -c 9000000 /dev/urandom > {{ out }}/big'}
";
const STARTED: &str = r#"<InitiateMultipartUploadResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
    <UploadId>one</UploadId></InitiateMultipartUploadResult>"#;

#[derive(Default)]
struct Bucket {
    objects: HashMap<String, Vec<u8>>,
    /// The parts of an unfinished upload, joined.
    parts: Vec<u8>,
    /// If set, each request is first turned down with this status.
    busy: Option<u16>,
    turned_down: HashSet<String>,
}

impl Bucket {
    fn answer(&mut self, request: &mut Request) -> (u16, Vec<u8>) {
        let mut body = Vec::new();
        request.as_reader().read_to_end(&mut body).unwrap();
        let (key, query) = request.url().split_once('?').unwrap();
        if let Some(status) = self.busy
            && self.turned_down.insert(format!("{} {}", request.method(), request.url()))
        {
            return (status, Vec::new());
        }
        match request.method() {
            Method::Post | Method::Put if request.body_length().is_none() => return (411, Vec::new()),
            Method::Post if query.contains("uploadId") => {
                self.objects.insert(key.to_owned(), std::mem::take(&mut self.parts));
            }
            Method::Post => return (200, STARTED.into()),
            Method::Put if query.contains("partNumber") => self.parts.extend(body),
            Method::Put => drop(self.objects.insert(key.to_owned(), body)),
            _ => {
                let missing = (404, "<Error><Code>NoSuchKey</Code></Error>".into());
                return self.objects.get(key).map_or(missing, |object| (200, object.clone()));
            }
        }
        (200, Vec::new())
    }
}

/// Expects a second checkout to get from this bucket what a first one built.
fn assert_shares_a_multipart_output(mut bucket: Bucket) {
    let server = Server::http("127.0.0.1:0").unwrap();
    let settings = format!("format: 1\ncache: {{s3: {{endpoint: 'http://{}', bucket: rig}}}}", server.server_addr());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let (status, body) = bucket.answer(&mut request);
            let etag = Header::from_bytes("ETag", "\"1\"").unwrap();
            let _ = request.respond(Response::from_data(body).with_status_code(status).with_header(etag));
        }
    });
    let outputs = ["built", "cached"].map(|status| {
        let mut rig = Rig::new(RECIPES);
        rig.write("boardrig.yaml", &settings);
        for (name, value) in [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key"), ("NO_PROXY", "127.0.0.1")]
        {
            rig.set_env(name, value);
        }
        let outcome = rig.json(&["run", "big"], 0);
        assert!(outcome.status("step/big") == status && !outcome.stderr.contains("warning"), "{outcome:?}");
        std::fs::read(rig.path("out/big/big")).unwrap()
    });
    assert!(outputs[0] == outputs[1]);
}

#[test]
fn every_post_and_put_states_its_length() {
    assert_shares_a_multipart_output(Bucket::default());
}

#[test]
fn a_request_that_the_bucket_is_too_busy_for_is_sent_again() {
    assert_shares_a_multipart_output(Bucket { busy: Some(429), ..Bucket::default() });
}
