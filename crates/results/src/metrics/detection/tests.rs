use super::*;
use crate::metrics::accuracy::Values;
use serde_json::json;

/// `tests/parsers/coco.py` writes the file.
#[test]
fn map_matches_pycocotools() {
    let cases: Vec<(Truth, Vec<Detection>, [f64; 2])> = serde_json::from_reader(flate2::read::GzDecoder::new(
        &include_bytes!("../../../../../tests/parsers/coco.json.gz")[..],
    ))
    .unwrap();
    assert!(cases.len() >= 10);
    for (truth, detections, expected) in cases {
        for ((name, estimate), expected) in evaluate(&detections, &truth).unwrap().into_iter().zip(expected) {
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

/// A tensor of one sample, from each anchor's channels.
fn tensor(map: &[u64], anchors: &[Vec<f32>], last: bool) -> Tensor {
    let channels = [anchors[0].len() as u64];
    let by_channel = (0..anchors[0].len()).flat_map(|channel| anchors.iter().map(move |anchor| anchor[channel]));
    if last {
        Tensor { shape: [&[1], map, &channels].concat(), values: Values::new(anchors.concat()) }
    } else {
        Tensor { shape: [&[1], &channels, map].concat(), values: Values::new(Vec::from_iter(by_channel)) }
    }
}

fn map_of(outputs: &[Tensor]) -> f64 {
    score(outputs, (64, 96), &truth()).unwrap()[0].1.value
}

#[test]
fn a_merged_head_is_decoded_and_its_duplicates_are_suppressed() {
    let mut anchors = vec![vec![0.0; 7]; 126];
    anchors[9] = vec![40.0, 24.0, 40.0, 24.0, 0.0, 0.9, 0.0];
    anchors[10] = vec![41.0, 24.0, 40.0, 24.0, 0.3, 0.8, 0.0];
    for last in [false, true] {
        let outputs = [tensor(&[126], &anchors, last)];
        assert_eq!(map_of(&outputs), 1.0);
        let kept = yolo::Head::new(&outputs, (64, 96), 3).unwrap().boxes(0);
        assert_eq!(Vec::from_iter(kept.iter().map(|one| (one.class, one.score))), [(1, 0.9), (0, 0.3)]);
    }
    anchors[11] = vec![80.0, 50.0, 10.0, 10.0, 0.0, 0.95, 0.0];
    assert_eq!(map_of(&[tensor(&[126], &anchors, false)]), 0.5);
}

#[test]
fn a_split_head_gives_the_same_box_in_every_layout() {
    for (last, logits, joined) in (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0)) {
        let mut outputs = Vec::new();
        for map in [[8, 12], [4, 6], [2, 3]] {
            let count = (map[0] * map[1]) as usize;
            let mut boxes = vec![vec![0.0; 64]; count];
            let mut scores = vec![vec![if logits { -12.0 } else { 0.0 }; 3]; count];
            if map[0] == 4 {
                // The cell centred on 40, 24, which is 1.25 strides from the sides and 0.75 from the top and bottom.
                let across = [(1, 3f32), (2, 1.0)];
                let down = [(0, 1f32), (1, 3.0)];
                for (side, bins) in [across, down, across, down].into_iter().enumerate() {
                    for (bin, odds) in bins {
                        boxes[8][side * 16 + bin] = 30.0 + odds.ln();
                    }
                }
                scores[8][1] = if logits { -1.0 } else { 0.3 };
            }
            let both: Vec<Vec<f32>> = boxes.iter().zip(&scores).map(|(a, b)| [&a[..], b].concat()).collect();
            let parts = if joined { vec![both] } else { vec![scores, boxes, vec![vec![1.0]; count]] };
            outputs.extend(parts.iter().map(|part| tensor(&map, part, last)));
        }
        assert_eq!(map_of(&outputs), 1.0, "channels last {last}, logits {logits}, joined {joined}");
    }
}

#[test]
fn outputs_of_another_kind_are_refused() {
    let refusal = |outputs: &[Tensor]| score(outputs, (64, 96), &truth()).unwrap_err().message;
    assert!(refusal(&[tensor(&[126], &vec![vec![0.0; 84]; 126], false)]).contains("[84, 126] are not a YOLOv8"));
    assert!(refusal(&[tensor(&[126], &vec![vec![f32::NAN; 7]; 126], false)]).contains("NaN"));
    assert!(refusal(&[Tensor { shape: vec![2, 7, 1], values: Values::new([0.0; 14]) }]).contains("for 1 images"));
    assert!(refusal(&[]).contains("not a YOLOv8"));
}
