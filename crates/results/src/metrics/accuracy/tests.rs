use super::*;
use crate::metrics::definitions::TOP1_LOSS;
use serde_json::{Value, json};

const DATASET: Samples = Samples { are_random: false, labels: None, truth: None };
const NOISE: Samples = Samples { are_random: true, ..DATASET };

/// Scores one output, whose rows have `width` values. `stated` adds to its description.
fn scored(stated: Value, width: usize, converted: &[f32], float: &[f32], samples: Samples) -> Result<Scores> {
    let mut output = json!({"name": "y", "kind": "values", "rows": float.len() / width, "shape": [width]});
    output.as_object_mut().unwrap().extend(stated.as_object().unwrap().clone());
    let labelled = json!({"output": 0, "offset": stated["offset"].as_i64().unwrap_or(0)});
    let outputs: Outputs = serde_json::from_value(json!({"outputs": [output], "labelled": labelled})).unwrap();
    let lengths = serde_json::from_value(stated["converted_lengths"].clone()).unwrap();
    let pair =
        Pair::new(0, &outputs.outputs[0], Values::new(Vec::from(float)), Values::new(Vec::from(converted)), lengths)?;
    score(&outputs, &[pair], samples)
}

fn error(width: usize, converted: &[f32], float: &[f32], samples: Samples) -> f64 {
    scored(json!({}), width, converted, float, samples).unwrap().get(OUTPUT_ERROR).unwrap().value
}

fn refusal(width: usize, converted: &[f32], float: &[f32]) -> String {
    scored(json!({}), width, converted, float, NOISE).err().unwrap().message
}

fn classes(count: usize) -> Value {
    json!({"kind": "classes", "choice": {"classes": count, "stride": 1}})
}

fn values(scores: &Scores) -> Vec<(&str, f64)> {
    scores.scores.iter().map(|score| (score.metric.name, score.estimate.value)).collect()
}

#[test]
fn scores_follow_their_definitions() {
    let float = [1.0, 0.0, 0.0, 1.0, 3.0, 4.0, 1.0, 0.0];
    let converted = [2.0, 0.0, 0.0, 0.0, 4.0, 3.0, 1.0, 0.0];
    let scores = scored(classes(2), 2, &converted, &float, Samples { labels: Some(&[0, 1, 1, 1]), ..DATASET }).unwrap();
    let values = values(&scores);
    assert_eq!(values[0], ("output_cosine", (1.0 + 0.0 + 0.96 + 1.0) / 4.0));
    // Four values are off by 1, and the squared distances from the two places' means add up to 4.75 and 10.75.
    assert!(values[1].0 == "output_error" && (values[1].1 - (4.0f64 / 15.5).sqrt()).abs() < 1e-12, "{values:?}");
    assert_eq!(values[2..], [("agreement", 0.5), ("top1", 0.25), ("float_top1", 0.75), ("top1_loss", 0.5)]);
    assert!(scored(classes(2), 2, &float, &float, Samples { labels: Some(&[0, 1, 1, 2]), ..DATASET }).is_err());
}

#[test]
fn one_dead_quantity_among_twenty_fails_although_the_whole_error_is_small() {
    let mut random = fastrand::Rng::with_seed(0);
    let float = Vec::from_iter((0..20 * 30).map(|_| random.f32() - 0.5));
    let mut converted = float.clone();
    converted.iter_mut().skip(19).step_by(20).for_each(|value| *value = 0.0);
    assert!(error(20, &converted, &float, NOISE) < 0.3);
    let refusal = scored(json!({}), 20, &converted, &float, DATASET).err().unwrap().message;
    assert!(refusal.starts_with("value 19 of output 0 is all zeros"), "{refusal}");
}

#[test]
fn a_scale_an_offset_and_a_lost_signal_show_where_the_cosine_is_near_one() {
    let float = [101.0, 99.0, 99.0, 101.0, 101.0, 101.0, 99.0, 99.0];
    for samples in [DATASET, NOISE] {
        assert_eq!(error(2, &float, &float, samples), 0.0);
        assert!(error(2, &float.map(|value| value * 1.1), &float, samples) > 9.0);
        assert!((error(2, &float.map(|value| value + 2.0), &float, samples) - 2.0).abs() < 1e-9);
        assert!((error(2, &float.map(|value| 75.0 + value / 4.0), &float, samples) - 0.75).abs() < 1e-9);
    }
    assert!(refusal(2, &[100.0; 8], &float).contains("is the same for all 4 samples"));
    assert!(refusal(1, &[0.0, -0.0], &[0.1, -0.9]).contains("is all zeros"));
    assert!(refusal(1, &[0.5; 2], &[0.1, 0.9]).contains("is the same for all 2 samples"));
}

#[test]
fn a_fixed_pattern_hides_an_error_only_on_noise_where_nothing_else_varies() {
    let float = [11.0, 1.0, 9.0, -1.0];
    let inverted = [9.0, -1.0, 11.0, 1.0];
    assert_eq!(error(2, &inverted, &float, DATASET), 2.0);
    assert!(error(2, &inverted, &float, NOISE) < 0.4);
}

#[test]
fn one_sample_and_constant_outputs_score_cleanly_and_still_show_a_difference() {
    assert_eq!(error(2, &[1.0, 3.0], &[1.0, 3.0], DATASET), 0.0);
    assert_eq!(error(2, &[2.0, 4.0], &[1.0, 3.0], DATASET), 1.0);
    assert_eq!(error(1, &[5.0], &[4.0], DATASET), 0.25);
    assert_eq!(error(2, &[0.0; 4], &[0.0; 4], DATASET), 0.0);
    assert_eq!(error(2, &[0.5; 4], &[0.0; 4], DATASET), 0.5);
    assert!(error(1, &[1.0; 3], &[1.0, 1.000_000_1, 0.999_999_9], DATASET) < 1e-6);
    assert!(error(2, &[8.1, 16.1, 8.1, 16.1], &[8.0, 16.0, 8.0, 16.0], DATASET) < 0.3);
    let empty = scored(json!({"rows": 3, "shape": [0]}), 1, &[], &[], DATASET).unwrap();
    assert_eq!(values(&empty), [("output_cosine", 1.0), ("output_error", 0.0)]);
}

#[test]
fn small_channels_are_judged_apart() {
    let apart = json!({"apart": {"channels": [false, true], "stride": 1, "are_probabilities": false}});
    let scores = scored(apart, 2, &[900.0, 0.0, 100.0, 1.0], &[900.0, 1.0, 100.0, 0.0], DATASET).unwrap();
    let error = &scores.scores[1];
    assert_eq!((error.estimate.value, error.place.as_deref()), (2.0, Some("the small values in `y`")));
}

#[test]
fn nan_and_infinity_pass_only_where_the_float_model_has_the_same() {
    let float = [1.0, 3.0, f32::NEG_INFINITY, f32::NAN, f32::MIN];
    assert_eq!(error(5, &[2.0, 4.0, f32::NEG_INFINITY, f32::NAN, f32::NEG_INFINITY], &float, DATASET), 1.0);
    assert!(refusal(5, &[f32::NAN, 3.0, f32::NEG_INFINITY, f32::NAN, f32::MIN], &float).contains("NaN or infinity"));
    assert!(refusal(5, &[1.0, 3.0, f32::INFINITY, f32::NAN, f32::MIN], &float).contains("holds inf where"));
    assert!(refusal(5, &[1.0, 3.0, f32::NEG_INFINITY, 0.0, f32::MIN], &float).contains("holds NaN"));
    assert!(refusal(1, &[f32::NAN; 2], &[f32::NAN; 2]).contains("only NaN"));
    let labelled = Samples { labels: Some(&[0]), ..DATASET };
    let scores = scored(classes(2), 2, &[f32::NAN, 0.0], &[f32::NAN, 0.0], labelled).unwrap();
    assert_eq!(scores.get(TOP1).unwrap().value, 0.0);
}

#[test]
fn the_last_batchs_filler_is_dropped_and_no_other_surplus() {
    let scores = scored(json!({"filler": 2}), 1, &[1.0, 2.0, 7.0, 7.0], &[1.0, 2.0], DATASET).unwrap();
    assert_eq!(scores.get(OUTPUT_ERROR).map(|error| (error.value, error.n)), Some((0.0, 2)));
    assert!(scored(json!({"filler": 2}), 1, &[1.0, 2.0, 7.0], &[1.0, 2.0], DATASET).is_err());
    assert!(refusal(1, &[1.0], &[1.0, 2.0]).contains("has 1 values, and the float model's 2"));
}

#[test]
fn outputs_whose_size_depends_on_the_data_are_compared_run_by_run() {
    let error = |converted: &[f32], lengths: [usize; 2]| {
        let stated = json!({"lengths": [1, 2], "converted_lengths": lengths});
        Ok::<_, Error>(scored(stated, 2, converted, &[4.0, 0.0, 1.0, 2.0], DATASET)?.get(OUTPUT_ERROR).unwrap().value)
    };
    assert_eq!(error(&[4.0, 1.0, 2.0], [1, 2]).unwrap(), 0.0);
    assert!(error(&[4.0, 1.0, 2.0], [2, 1]).unwrap() > 0.5);
    assert!(error(&[4.0, 1.0, 2.0, 0.0], [1, 3]).unwrap() > 0.5, "a further zero is a difference");
    assert!(error(&[4.0, 1.0, 2.0], [1, usize::MAX]).is_err());
}

#[test]
fn class_numbers_are_compared_as_names_and_yes_or_no_by_its_threshold() {
    let labelled = Samples { labels: Some(&[0, 1]), ..DATASET };
    let ranks = json!({"kind": "class-numbers", "offset": 1});
    let scores = scored(ranks, 2, &[1.0, 900.0, 1.0, 3.0], &[1.0, 2.0, 2.0, 3.0], labelled).unwrap();
    assert_eq!(values(&scores)[..4], [("output_error", 0.5), ("agreement", 0.5), ("top1", 0.5), ("float_top1", 1.0)]);
    let sigmoid = json!({"kind": "classes", "choice": {"classes": 1, "stride": 1, "threshold": 0.5}});
    let scores = scored(sigmoid, 1, &[0.1, 0.4], &[0.1, 0.6], labelled).unwrap();
    assert_eq!([TOP1, TOP1_LOSS].map(|metric| scores.get(metric).unwrap().value), [0.5, 0.5]);
}

#[test]
fn a_mask_that_loses_its_small_object_keeps_its_agreement_and_not_its_overlap() {
    let mut float = [0.0; 1000];
    float[..2].fill(1.0);
    let scores = scored(json!({"kind": "mask"}), 1000, &[0.0; 1000], &float, DATASET).unwrap();
    assert_eq!(values(&scores)[1..], [("agreement", 0.998), ("mask_iou", 0.499)]);
    // Two classes of three pixels, with the channels first. The last pixel changes its class.
    let maps = json!({"kind": "mask", "choice": {"classes": 2, "stride": 3}});
    let scores = scored(maps, 6, &[1.0, 0.0, 1.0, 0.0, 1.0, 0.0], &[1.0, 0.0, 0.0, 0.0, 1.0, 1.0], DATASET).unwrap();
    assert_eq!(values(&scores)[2..], [("agreement", 2.0 / 3.0), ("mask_iou", 0.5)]);
}
