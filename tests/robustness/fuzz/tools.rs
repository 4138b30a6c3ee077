//! What other programs give: logs and models.

use super::{fuzz, mangled, scarred, written};
use boardrig_recipe::{Accepts, At, Kind, Parser, Project, Typed};
use boardrig_results::metrics::{self, onnx::Demands};
use serde_json::json;

#[test]
fn logs_in_the_catalogs_parsers() {
    let project = Project::of_catalog(Default::default(), &mut Vec::new()).unwrap();
    let case = |case: &'static str| {
        let (head, log) = case.split_once('\n').unwrap();
        (Parser::of(project.get(Kind::Parser, head.split(' ').next().unwrap()).unwrap()).unwrap(), log)
    };
    let cases: Vec<_> = include_str!("../../parsers/logs.txt").split(">>> ").skip(1).map(case).collect();
    fuzz(300, |random| {
        let (parser, log) = random.choice(&cases).unwrap();
        let log = if random.u8(..4) == 0 { scarred(log.as_bytes(), random) } else { mangled(log, random).into() };
        let reading = metrics::read(parser, &log).unwrap();
        let samples = &reading.parsed.metrics;
        assert!(samples.values().flatten().all(|value| value.is_finite()), "{samples:?}");
        reading.failure.is_none()
    });
}

#[test]
fn onnx_models() {
    let field = |tag: u8, parts: &[&[u8]]| [&[tag << 3 | 2, parts.concat().len() as u8], &parts.concat()[..]].concat();
    let shape = [1, 3, 8, 8].map(|size| field(1, &[&[8, size]])).concat();
    let input = field(11, &[&field(1, &[b"x"]), &field(2, &[&field(1, &[&[8, 1], &field(2, &[&shape])])])]);
    let node = field(1, &[&field(3, &[b"first"]), &field(4, &[b"Conv"])]);
    let sound =
        [vec![8, 7], field(7, &[&node, &field(5, &[&field(8, &[b"w"])]), &input]), field(8, &[&[16, 11]])].concat();
    let value = serde_json::from_value(json!({"name": "x", "shape": [1, 3, 8, 8]})).unwrap();
    let demands = Demands {
        backend: "npu".into(),
        accepts: Accepts { max_opset: Some(11), static_shapes: true, standard_operators: true, ..Accepts::default() },
        input: At { value, span: written("").span },
        nodes: vec![written("first")],
    };
    assert_eq!(demands.refusal(&sound).unwrap(), None);
    fuzz(3000, |random| demands.refusal(&scarred(&sound, random)).is_ok());
}
