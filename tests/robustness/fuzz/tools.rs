//! What other programs give: logs and models.

use super::{fuzz, mangled, scarred};
use boardrig_model::{Format, ModelFile, Stated};
use boardrig_recipe::{Kind, Model, Parser, Project, Typed};
use boardrig_results::metrics;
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
    let output = field(12, &[&field(1, &[b"y"])]);
    let graph = field(7, &[&node, &field(5, &[&field(8, &[b"w"])]), &input, &output]);
    let sound = [vec![8, 7], graph, field(8, &[&[16, 11]])].concat();
    let recipe: Model = serde_json::from_value(json!({})).unwrap();
    let stated = Stated::new("m", &recipe, &Default::default()).unwrap();
    let describe = |bytes: &[u8]| stated.with_file("onnx", ModelFile::parse(bytes, Format::Onnx)?, &[]);
    assert_eq!(describe(&sound).unwrap().shapes(), "1x3x8x8");
    fuzz(3000, |random| describe(&scarred(&sound, random)).is_ok());
}
