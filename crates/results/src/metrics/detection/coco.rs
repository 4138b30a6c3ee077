//! COCO's mean average precision for boxes of all sizes. Ties and rounding fall as they do in pycocotools.

use super::{Annotation, Detection, Truth, overlap};
use std::collections::{BTreeMap, HashMap};

/// Overlaps of 0.5, 0.55 and so on to 0.95.
const LEVELS: usize = 10;
/// Of one category in one image.
const MAX_DETECTIONS: usize = 100;

/// What became of every detection, by category.
pub struct Matches(Vec<Class>);

#[derive(Default)]
struct Class {
    /// The image of each object that is not a crowd.
    objects: Vec<usize>,
    /// The most confident first.
    guesses: Vec<Guess>,
}

struct Guess {
    image: usize,
    score: f64,
    /// At each level: whether it found an object, or `None` if it found a crowd and so does not count.
    right: [Option<bool>; LEVELS],
}

impl Matches {
    /// Gives each detection, the most confident first, the free object that it overlaps most.
    pub fn new(detections: &[Detection], truth: &Truth) -> Matches {
        let images: HashMap<i64, usize> = truth.images.iter().map(|image| image.id).zip(0..).collect();
        let mut classes: BTreeMap<i64, Class> = truth.categories.iter().map(|one| (one.id, Class::default())).collect();
        let mut pairs = BTreeMap::<_, (Vec<&Annotation>, Vec<&Detection>)>::new();
        for one in &truth.annotations {
            pairs.entry((one.category_id, one.image_id)).or_default().0.push(one);
        }
        for one in detections {
            pairs.entry((one.category_id, one.image_id)).or_default().1.push(one);
        }
        for ((category, image), (annotations, mut found)) in pairs {
            let (Some(class), Some(&image)) = (classes.get_mut(&category), images.get(&image)) else { continue };
            let (objects, crowds): (Vec<&Annotation>, Vec<_>) = annotations.iter().partition(|one| one.iscrowd == 0);
            class.objects.extend(objects.iter().map(|_| image));
            found.sort_by(|a, b| b.score.total_cmp(&a.score));
            let mut taken = vec![[false; LEVELS]; objects.len()];
            for detection in found.into_iter().take(MAX_DETECTIONS) {
                let overlaps: Vec<f64> = objects.iter().map(|one| overlap(&detection.bbox, &one.bbox, false)).collect();
                let in_crowd = crowds.iter().map(|one| overlap(&detection.bbox, &one.bbox, true)).fold(0.0, f64::max);
                let right = std::array::from_fn(|level| {
                    let least = level as f64 * ((0.95 - 0.5) / 9.0) + 0.5;
                    let free = (0..objects.len()).filter(|at| !taken[*at][level] && overlaps[*at] >= least);
                    let Some(best) = free.max_by(|a, b| overlaps[*a].total_cmp(&overlaps[*b])) else {
                        return if in_crowd < least { Some(false) } else { None };
                    };
                    taken[best][level] = true;
                    Some(true)
                });
                class.guesses.push(Guess { image, score: detection.score, right });
            }
        }
        for class in classes.values_mut() {
            class.guesses.sort_by(|a, b| b.score.total_cmp(&a.score));
        }
        Matches(classes.into_values().collect())
    }

    /// The mean over all levels, and at the first, with each image counted as often as `weights` says.
    /// `None` if there is nothing to find.
    pub fn precision(&self, weights: &[u32]) -> Option<[f64; 2]> {
        let all: Vec<[f64; LEVELS]> = self.0.iter().filter_map(|class| class.precision(weights)).collect();
        let count = all.len() as f64;
        let mean = all.iter().flatten().sum::<f64>() / (count * LEVELS as f64);
        (!all.is_empty()).then(|| [mean, all.iter().map(|levels| levels[0]).sum::<f64>() / count])
    }
}

impl Class {
    /// At each level, the mean over 101 recalls of the best precision that reaches each.
    fn precision(&self, weights: &[u32]) -> Option<[f64; LEVELS]> {
        let objects: f64 = self.objects.iter().map(|image| f64::from(weights[*image])).sum();
        (objects > 0.0).then(|| std::array::from_fn(|level| self.precision_at(level, objects, weights)))
    }

    fn precision_at(&self, level: usize, objects: f64, weights: &[u32]) -> f64 {
        let mut right = 0.0;
        let mut all = 0.0;
        let mut curve = Vec::new();
        for guess in &self.guesses {
            let (Some(is_right), weight @ 1..) = (guess.right[level], weights[guess.image]) else { continue };
            all += f64::from(weight);
            if is_right {
                right += f64::from(weight);
                curve.push((right / objects, right / all));
            }
        }
        let mut best = 0.0f64;
        let mut sum = 0.0;
        for step in (0..=100).rev() {
            while let Some((_, precision)) = curve.pop_if(|(recall, _)| *recall >= f64::from(step) * 0.01) {
                best = best.max(precision);
            }
            sum += best;
        }
        sum / 101.0
    }
}
