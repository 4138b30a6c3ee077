use super::*;
use crate::metrics::accuracy::outputs::Outputs;
use crate::metrics::accuracy::{self, Values};
use crate::metrics::definitions::{AGREEMENT, BOX_IOU, MetricDef, OUTPUT_COSINE, OUTPUT_ERROR};
use serde_json::{Value, json};

/// `tests/parsers/coco.py` writes the file.
#[test]
fn map_matches_pycocotools() {
    let cases: Vec<(Truth, Vec<Detection>, [f64; 2])> = serde_json::from_reader(flate2::read::GzDecoder::new(
        &include_bytes!("../../../../../tests/parsers/coco.json.gz")[..],
    ))
    .unwrap();
    assert!(cases.len() >= 10);
    for (truth, detections, expected) in cases {
        let scores = evaluate(&detections, &detections, &truth).unwrap();
        assert_eq!(scores[3].estimate.value, 0.0);
        assert!(scores[3].estimate.interval.is_none_or(|interval| interval == (0.0, 0.0)), "the resamples are paired");
        for (Score { metric: name, estimate, .. }, expected) in scores.into_iter().zip(expected) {
            assert!((estimate.value - expected).abs() < 1e-9, "{name:?} is {}, and not {expected}", estimate.value);
            assert_eq!(estimate.interval.is_some(), truth.images.len() >= 10);
            assert!(estimate.interval.is_none_or(|(low, high)| low < expected && expected < high), "{estimate:?}");
        }
    }
}

/// One image, letterboxed into 64 by 96 pixels. Its object is at 20, 12 to 60, 36 there, and of the second class.
fn truth() -> Truth {
    serde_json::from_value(json!({
        "images": [{"id": 5, "width": 192, "height": 112, "scale": [0.5, 0.5], "offset": [0, 4]}],
        "annotations": [{"image_id": 5, "category_id": 7, "bbox": [40, 16, 80, 48]}],
        "categories": [{"id": 90}, {"id": 7}, {"id": 3}],
    }))
    .unwrap()
}

/// One sample's output: the channels of each anchor.
type Anchors = Vec<Vec<f32>>;

/// A head of one output with `count` channels, of which a box takes the first four.
fn merged(kind: &str, count: usize, last: bool) -> Value {
    let channels = |first: usize| json!({"output": 0, "count": count, "last": last, "first": first});
    let levels = [json!({"boxes": channels(0), "scores": channels(4)})];
    json!({"kind": kind, "levels": levels, "logits": false, "corners": kind == "end-to-end", "scale": [1, 1]})
}

fn scored(head: &Value, converted: &Anchors, float: &Anchors, are_random: bool) -> Result<Scores> {
    let scores = &head["levels"][0]["scores"];
    let is_last = scores["last"] == true;
    let count = float[0].len();
    let channels = Vec::from_iter((0..count).map(|channel| channel as u64 >= scores["first"].as_u64().unwrap()));
    let apart =
        json!({"channels": channels, "stride": if is_last { 1 } else { float.len() }, "are_probabilities": true});
    let output = json!({"name": "y", "kind": "boxes", "rows": 1, "shape": [count, float.len()], "apart": apart});
    let outputs: Outputs = serde_json::from_value(json!({"outputs": [output], "head": head})).unwrap();
    let [converted, float] = [converted, float].map(|anchors| {
        let by_channel = (0..count).flat_map(|channel| anchors.iter().map(move |anchor| anchor[channel]));
        Values::new(if is_last { anchors.concat() } else { by_channel.collect() })
    });
    let pair = Pair::new(0, &outputs.outputs[0], float, converted, None)?;
    let truth = truth();
    accuracy::score(&outputs, &[pair], Samples { are_random, labels: None, truth: (!are_random).then_some(&truth) })
}

fn value(head: &Value, converted: &Anchors, float: &Anchors, metric: MetricDef) -> f64 {
    scored(head, converted, float, false).unwrap().get(metric).unwrap().value
}

/// A YOLOv8 head that sees the object of `truth` twice, the second time also as another class.
fn seeing() -> Anchors {
    let mut anchors = vec![vec![30.0, 30.0, 20.0, 20.0, 0.0, 0.0, 0.0]; 126];
    anchors[9] = vec![40.0, 24.0, 40.0, 24.0, 0.0, 0.9, 0.0];
    anchors[10] = vec![41.0, 24.0, 40.0, 24.0, 0.3, 0.8, 0.0];
    anchors
}

fn changed(anchors: &Anchors, change: impl Fn(usize, f32) -> f32) -> Anchors {
    let change_all = |anchor: &Vec<f32>| anchor.iter().enumerate().map(|(at, value)| change(at, *value)).collect();
    anchors.iter().map(change_all).collect()
}

#[test]
fn a_merged_head_is_decoded_and_its_duplicates_are_suppressed() {
    let float = seeing();
    for last in [false, true] {
        let scores = scored(&merged("yolov8", 7, last), &float, &float, false).unwrap();
        assert_eq!(scores.get(MAP).unwrap().value, 1.0);
        assert_eq!(scores.get(AGREEMENT).unwrap().n, 2);
    }
    let mut invented = seeing();
    invented[11] = vec![80.0, 50.0, 10.0, 10.0, 0.0, 0.95, 0.0];
    let head = merged("yolov8", 7, false);
    let values = [MAP, FLOAT_MAP, MAP_LOSS, AGREEMENT].map(|metric| value(&head, &invented, &float, metric));
    assert_eq!(values, [0.5, 1.0, 0.5, 2.0 / 3.0]);
}

#[test]
fn every_kind_of_head_gives_the_same_box() {
    let mut normalised = merged("yolov8", 7, false);
    normalised["scale"] = json!([96, 64]);
    let in_shares = changed(&seeing(), |at, value| if at < 4 { value / [96.0, 64.0][at % 2] } else { value });
    // Without its objectness, the second row would be the better detection.
    let v5 = vec![vec![40.0, 24.0, 40.0, 24.0, 0.9, 0.0, 0.9, 0.0], vec![80.0, 50.0, 9.0, 9.0, 0.01, 0.0, 1.0, 0.0]];
    let listed = vec![vec![20.0, 12.0, 60.0, 36.0, 0.9, 1.0], vec![0.0, 0.0, 9.0, 9.0, 0.1, 2.0]];
    for (head, anchors) in
        [(normalised, in_shares), (merged("yolov5", 8, true), v5), (merged("end-to-end", 6, true), listed)]
    {
        assert_eq!(value(&head, &anchors, &anchors, MAP), 1.0, "{head}");
    }
}

#[test]
fn a_split_head_gives_the_same_box_in_every_layout() {
    for (last, logits) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut head = merged("yolov8", 67, last);
        head["logits"] = json!(logits);
        head["levels"][0]["scores"]["first"] = json!(64);
        head["levels"][0]["grid"] = json!({"width": 6, "stride": 16});
        let mut anchors = vec![[vec![0.0; 64], vec![if logits { -12.0 } else { 0.0 }; 3]].concat(); 24];
        // The cell centred on 40, 24, which is 1.25 strides from the sides and 0.75 from the top and bottom.
        let across = [(1, 3f32), (2, 1.0)];
        let down = [(0, 1f32), (1, 3.0)];
        for (side, bins) in [across, down, across, down].into_iter().enumerate() {
            for (bin, odds) in bins {
                anchors[8][side * 16 + bin] = 30.0 + odds.ln();
            }
        }
        anchors[8][65] = if logits { -1.0 } else { 0.3 };
        assert_eq!(value(&head, &anchors, &anchors, MAP), 1.0, "{head}");
    }
}

#[test]
fn lost_scores_show_although_the_boxes_keep_the_cosine_at_one() {
    let head = merged("yolov8", 7, false);
    let blind = changed(&seeing(), |at, value| if at < 4 { value } else { 0.0 });
    let [cosine, error, agreement, loss] =
        [OUTPUT_COSINE, OUTPUT_ERROR, AGREEMENT, MAP_LOSS].map(|metric| value(&head, &blind, &seeing(), metric));
    assert!(cosine > 0.9999);
    assert_eq!([error, agreement, loss], [1.0, 0.0, 1.0]);
    // On noise the float model finds nothing either, and its faint scores are all that there is to lose.
    let faint = changed(&seeing(), |at, value| if at < 4 { value } else { value / 100.0 });
    let refusal = scored(&head, &blind, &faint, true).err().unwrap();
    assert!(refusal.message.contains("its scores is all zeros"), "{refusal:?}");
    let rounded = changed(&faint, |at, value| if at < 4 { value } else { value * 2.0 });
    assert!(scored(&head, &rounded, &faint, true).unwrap().get(OUTPUT_ERROR).unwrap().value < 0.1);
}

#[test]
fn moved_boxes_show_apart_from_the_scores_and_a_noisy_background_does_not() {
    let head = merged("yolov8", 7, false);
    let moved = changed(&seeing(), |at, value| if at == 0 { value + 10.0 } else { value });
    assert_eq!([BOX_IOU, OUTPUT_ERROR].map(|metric| value(&head, &moved, &seeing(), metric)), [0.6, 0.0]);
    let noisy = changed(&seeing(), |_, value| value.max(0.1));
    assert_eq!([AGREEMENT, OUTPUT_ERROR].map(|metric| value(&head, &noisy, &seeing(), metric)), [1.0, 0.0]);
}

#[test]
fn the_order_of_an_end_to_end_heads_rows_does_not_count() {
    let head = merged("end-to-end", 6, true);
    let float = vec![vec![20.0, 12.0, 60.0, 36.0, 0.9, 1.0], vec![70.0, 50.0, 90.0, 60.0, 0.89, 2.0]];
    let swapped = Vec::from_iter(float.iter().rev().cloned());
    for are_random in [false, true] {
        let scores = scored(&head, &swapped, &float, are_random).unwrap();
        assert_eq!([OUTPUT_COSINE, OUTPUT_ERROR].map(|metric| scores.get(metric).unwrap().value), [1.0, 0.0]);
    }
    let one_class = changed(&float, |at, value| if at == 5 { 0.0 } else { value });
    assert_eq!(value(&head, &one_class, &float, AGREEMENT), 0.0);
}

#[test]
fn a_head_that_the_outputs_do_not_hold_is_an_error() {
    let mut head = merged("yolov8", 7, false);
    head["levels"][0]["boxes"]["output"] = json!(1);
    assert!(scored(&head, &seeing(), &seeing(), false).is_err());
}
