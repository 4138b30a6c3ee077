//! What other programs give: logs and models.

use super::{fuzz, mangled, scarred};
use boardrig_model::{Description, Format, ModelFile, Stated};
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
    assert_eq!(describe(&sound, Format::Onnx).unwrap().shapes(), "1x3x8x8");
    fuzz(3000, |random| describe(&scarred(&sound, random), Format::Onnx).is_ok());
}

/// `tests/models/files/tflite_models.py` writes the file.
#[test]
fn tflite_models() {
    let sound = include_bytes!("int8.tflite");
    let model = describe(sound, Format::Tflite).unwrap();
    assert_eq!((model.precision.as_str(), model.shapes().as_str()), ("int8", "1x3x3x3"));
    assert_eq!(model.inputs[0].quantization.unwrap().zero_point, -128);
    fuzz(3000, |random| describe(&scarred(sound, random), Format::Tflite).is_ok());
}

#[test]
fn gguf_models() {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let numbers = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let file = |file_type: u32, tensor_type: u32| {
        let head = [b"GGUF".to_vec(), numbers(&[3, 1, 0, 2, 0])];
        let tokens = [text("tokenizer.ggml.tokens"), numbers(&[9, 8, 2, 0]), text("a"), text("b")];
        let kind = [text("general.file_type"), numbers(&[4, file_type])];
        let tensor = [text("blk.0.ffn_up.weight"), numbers(&[1, 32, 0, tensor_type, 0, 0]), vec![0; 64]];
        [head.concat(), tokens.concat(), kind.concat(), tensor.concat()].concat()
    };
    // The last one still says f16, as the file that it was made from did.
    for (file_type, tensor_type, precision) in [(1, 1, "f16"), (15, 12, "q4_k_m"), (1, 8, "q8_0")] {
        assert_eq!(describe(&file(file_type, tensor_type), Format::Gguf).unwrap().precision, precision);
    }
    let sound = file(15, 12);
    fuzz(3000, |random| describe(&scarred(&sound, random), Format::Gguf).is_ok());
}

fn describe(bytes: &[u8], format: Format) -> boardrig_core::Result<Description> {
    let recipe: Model = serde_json::from_value(json!({})).unwrap();
    Stated::new("m", &recipe, &Default::default())?.with_file(format.name(), ModelFile::parse(bytes, format)?, &[])
}
