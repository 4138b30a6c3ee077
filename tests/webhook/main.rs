//! When a pipeline's alert is sent again, against a server on loopback that answers as each test tells it to.

#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use support::{Rig, wait_until};

const RECIPES: &str = "
{kind: step, name: broken, run: 'false'}
---
{kind: pipeline, name: nightly, targets: [broken], webhook: {env: HOOK}}
";
/// In place of an answer: the server reads the request, and closes the connection.
const HANG_UP: &str = "";

/// A failing pipeline whose webhook gives these answers in turn and then 200, and the times of its requests.
fn pipeline(answers: &'static [&str]) -> (Rig, Arc<Mutex<Vec<Instant>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rig = Rig::new(RECIPES);
    rig.set_env("HOOK", format!("http://{}/hook", listener.local_addr().unwrap()));
    rig.set_env("NO_PROXY", "127.0.0.1");
    let requests = Arc::new(Mutex::new(Vec::new()));
    let received = requests.clone();
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<String> =
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            reader.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
            received.lock().unwrap().push(Instant::now());
            let answer = answers.get(number).unwrap_or(&"200 OK");
            if *answer != HANG_UP {
                write!(&stream, "HTTP/1.1 {answer}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").unwrap();
            }
        }
    });
    (rig, requests)
}

#[test]
fn a_rate_limited_alert_is_delivered_once_after_the_wait_that_the_server_asks_for() {
    let (rig, requests) = pipeline(&["429 Too Many Requests\r\nRetry-After: 2"]);
    let outcome = rig.json(&["run", "nightly"], 1);
    assert!(!outcome.stderr.contains("webhook"), "{outcome:?}");
    let [refused, delivered] = requests.lock().unwrap()[..] else { panic!("{requests:?}") };
    assert!(delivered - refused >= Duration::from_secs(2));
}

#[test]
fn a_webhook_that_stays_busy_is_tried_three_times() {
    let (rig, requests) = pipeline(&["408 Request Timeout", "503 Service Unavailable", "429 Too Many Requests"]);
    rig.json(&["run", "nightly"], 1).says("the webhook answered 429");
    assert_eq!(requests.lock().unwrap().len(), 3);
}

#[test]
fn an_alert_that_may_have_been_delivered_is_not_sent_again() {
    let (rig, requests) = pipeline(&[HANG_UP]);
    rig.json(&["run", "nightly"], 1).says("cannot call the webhook");
    assert_eq!(requests.lock().unwrap().len(), 1);
}

#[test]
fn ctrl_c_ends_the_wait_for_a_busy_webhook() {
    let (rig, requests) = pipeline(&["429 Too Many Requests\r\nRetry-After: 60"]);
    let running = rig.start(&["run", "nightly"]);
    wait_until("the webhook is called", || !requests.lock().unwrap().is_empty());
    running.signal("INT");
    running.wait().says("cancelled before it finished");
    assert_eq!(requests.lock().unwrap().len(), 1);
}
