//! The files that boardrig writes and people then merge or edit, and published figures.

use super::{fuzz, mangled};
use crate::format_1;
use boardrig_lock::{Lockfile, Policy};
use boardrig_recipe::Project;
use boardrig_results::judge::compare::{Side, compare};
use boardrig_results::{Baseline, Database, archive, published};

#[test]
fn locks() {
    let rig = format_1();
    let own = std::fs::read_to_string(crate::repository("boardrig.lock")).unwrap();
    let sound = [rig.read("boardrig.lock"), own.split_inclusive('\n').take(60).collect()];
    fuzz(300, |random| {
        rig.write("boardrig.lock", mangled(random.choice(&sound).unwrap(), random));
        Lockfile::open(&rig.root(), Policy::default()).map(|locker| locker.digests()).is_ok()
    });
}

#[test]
fn baselines_that_load_can_be_compared() {
    let rig = format_1();
    let (text, sound) = (rig.read("baselines/main.json"), Baseline::require(&rig.root(), "main").unwrap());
    let side = |figures| Side { figures, ..Side::default() };
    let sound = side(sound);
    fuzz(500, |random| {
        rig.write("baselines/main.json", mangled(&text, random));
        let Ok(damaged) = Baseline::require(&rig.root(), "main").map(side) else { return false };
        compare(&damaged, &sound);
        compare(&sound, &damaged);
        true
    });
}

#[test]
fn exports_that_import_can_be_reported() {
    let rig = format_1();
    let (sound, project) = (rig.read("history.json"), Project::load(rig.root(), &mut Vec::new()).unwrap());
    let database = Database::open(&project.state_dir()).unwrap();
    fuzz(60, |random| {
        database.everything().unwrap().iter().for_each(|run| database.remove(&run.id).unwrap());
        let text = mangled(&sound, random);
        if archive::import(&database, "export", || Ok(text.as_bytes())).is_err() {
            assert!(database.everything().unwrap().is_empty());
            return false;
        }
        boardrig_report::render(&project, &database, &database.run(None).unwrap(), &[]).unwrap();
        true
    });
}

#[test]
fn published_figures() {
    let sound = [
        "board,model,latency_ms,top1,price\nalder,net,\"1,250.5\",69.1%,80\nbirch,net,4.2 µs,0.5,-\n",
        "Title;;\nBoard;Metric;Value;Unit\nalder;latency;1,25;s\nalder;Top-1;69,1;%\nalder;fps;1 200;\n",
    ];
    fuzz(2000, |random| {
        let Ok(table) = published::read("file", &mangled(random.choice(sound).unwrap(), random)) else { return false };
        assert!(table.cells.iter().flat_map(|cell| cell.metrics.values()).all(|metric| metric.value.is_finite()));
        true
    });
}
