//! The HTML report in Chromium, driven through its debugging pipe.

use crate::*;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    events: Vec<Value>,
}

impl Browser {
    fn open(rig: &Rig) -> Browser {
        let options = "--headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-pipe";
        let start = format!(
            r#"exec chromium {options} --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir="$1" 3<&0 4>&1 >&2"#
        );
        let mut command = Command::new("sh");
        command.args(["-c", &start, "sh"]).arg(rig.outside("chromium")).env("HOME", rig.outside("home"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Browser { process, answers, session: None, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        let url = format!("file://{}", rig.path("out/reports/latest/report.html").display());
        browser.call("Page.navigate", json!({"url": url}));
        let loaded = "location.protocol === 'file:' && document.readyState === 'complete'";
        support::wait_until("the report has loaded", || browser.eval(loaded) == true);
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut message = json!({"id": 1, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut line = Vec::new();
            self.answers.read_until(0, &mut line).unwrap();
            let mut answer: Value =
                serde_json::from_slice(line.strip_suffix(&[0]).expect("Chromium is installed")).unwrap();
            if answer["id"] == 1 {
                assert!(answer["error"].is_null(), "{method}: {answer}");
                return answer["result"].take();
            }
            self.events.push(answer);
        }
    }

    fn eval(&mut self, code: &str) -> Value {
        let mut result = self.call("Runtime.evaluate", json!({"expression": code, "returnByValue": true}));
        assert!(result["exceptionDetails"].is_null(), "{result}");
        result["result"]["value"].take()
    }

    /// The visible rows of the table of all results, by name.
    fn rows(&mut self) -> Vec<String> {
        let code = "[...document.querySelectorAll('.results summary')].filter(e => e.checkVisibility()).map(e => e.textContent)";
        serde_json::from_value(self.eval(code)).unwrap()
    }

    #[track_caller]
    fn saw_no_error_or_request(&self) {
        let of = |methods: &[&str]| {
            Vec::from_iter(self.events.iter().filter(|one| methods.iter().any(|m| one["method"] == *m)))
        };
        assert_eq!(of(&["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]), [] as [&Value; 0]);
        let urls =
            of(&["Network.requestWillBeSent"]).into_iter().map(|one| one["params"]["request"]["url"].as_str().unwrap());
        let urls = Vec::from_iter(urls.filter(|url| !url.starts_with("data:")));
        assert!(urls.len() == 1 && urls[0].ends_with("/report.html"), "{urls:?}");
    }
}

impl Drop for Browser {
    /// Chromium leaves when its pipe closes.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

#[test]
fn the_report_sorts_filters_and_fits_a_phone_without_errors_or_requests() {
    let cells = vec![cell("net", "alder", 100.0), cell("net", "birch", 9.0), cell("yolo", "alder", 20.0)];
    let rig = imported(vec![cells; 3]);
    let mut browser = Browser::open(&rig);
    let sort = "[...document.querySelectorAll('.results thead button')].find(e => e.textContent === 'Value').click()";
    browser.eval(sort);
    assert_eq!(browser.rows(), ["net · birch", "yolo · alder", "net · alder"]);
    browser.eval(sort);
    assert_eq!(browser.rows(), ["net · alder", "yolo · alder", "net · birch"]);
    browser.eval("document.getElementById('filter').focus()");
    browser.call("Input.insertText", json!({"text": "ALDER net"}));
    assert_eq!(browser.rows(), ["net · alder"]);

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.eval(background);
    browser
        .call("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}));
    assert_ne!(browser.eval(background), light);
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.eval("document.documentElement.scrollWidth"), 360);
    browser.saw_no_error_or_request();
}

#[test]
fn hostile_names_run_nothing_in_a_browser() {
    let rig = formats::hostile();
    let mut browser = Browser::open(&rig);
    assert_eq!(browser.eval("document.querySelector('h1').textContent"), formats::TAG);
    assert_eq!(
        browser.eval("[typeof hacked, document.scripts.length, document.images.length]"),
        json!(["undefined", 1, 0])
    );
    browser.saw_no_error_or_request();
}
