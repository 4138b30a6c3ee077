//! Orders tasks by their needs, and names the members of any cycle.

use super::{Task, TaskIndex};
use boardrig_core::Error;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    Open,
    Done,
}

pub(super) fn topological(tasks: &[Task], errors: &mut Vec<Error>) -> Vec<TaskIndex> {
    let mut marks = vec![Mark::New; tasks.len()];
    let mut order = Vec::with_capacity(tasks.len());
    let mut in_cycle: Vec<&boardrig_recipe::Recipe> = Vec::new();
    for root in 0..tasks.len() {
        if marks[root] != Mark::New {
            continue;
        }
        marks[root] = Mark::Open;
        let mut path = vec![(root, tasks[root].needs.iter())];
        while let Some((task, needs)) = path.last_mut() {
            match needs.next().map(|need| (*need, marks[*need])) {
                Some((need, Mark::New)) => {
                    marks[need] = Mark::Open;
                    path.push((need, tasks[need].needs.iter()));
                }
                Some((need, Mark::Open))
                    if !in_cycle.iter().any(|recipe| std::ptr::eq(*recipe, tasks[need].recipe)) =>
                {
                    let members = path.iter().map(|(task, _)| *task).skip_while(|task| *task != need).chain([need]);
                    let ids: Vec<&str> = members.map(|task| tasks[task].id.as_str()).collect();
                    let error = tasks[need].recipe.name.error(format!("inputs go in a cycle: {}", ids.join(" → ")));
                    errors.push(error.help("each needs the next; remove one of these inputs"));
                    in_cycle.push(tasks[need].recipe);
                }
                Some(_) => {}
                None => {
                    marks[*task] = Mark::Done;
                    order.push(*task);
                    path.pop();
                }
            }
        }
    }
    order
}
