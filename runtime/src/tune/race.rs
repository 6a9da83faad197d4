//! Finds the fastest of a routed step's candidates.
//!
//! Each runs once, and must give what our default kernel gives. Those that are not hopeless then take turns,
//! so that a change of clock speed meets all alike, and each round drops those that are too far behind.

use std::time::{Duration, Instant};

use super::budget::Budget;
use super::referee::Referee;
use super::table::Thoroughness;
use super::testbed::{Testbed, Track, Trial};
use crate::error::Result;
use crate::plan::{Candidate, OURS, Plan, Site, is_numbered, split};

/// While more candidates than this are left, each round drops the slower half, and the budget has not begun.
const FINALISTS: usize = 12;
/// A candidate is dropped after one run if that took this many times the best one's, and was long enough
/// for no hiccup to explain it.
const HOPELESS_FACTOR: u32 = 4;
const HOPELESS_ON_GPU: Duration = Duration::from_millis(2);
const HOPELESS_ON_CPU: Duration = Duration::from_millis(20);
/// Other processes disturb a CPU's clock, so there the usual choice wins unless it loses by this factor.
const CPU_HANDICAP: f64 = 1.15;

/// A library's first choice follows the sizes within a bucket, so a numbered solution must gain this much.
const SOLUTION_HANDICAP: f64 = 1.02;

/// The most rounds, which only a step of microseconds reaches within its budget. More would not change the winner.
const FIRST_RUN_ROUNDS: u32 = 15;
const FULL_ROUNDS: u32 = 100;
/// These rounds are worth overrunning the budget for, as one disturbance could decide fewer.
const MIN_ROUNDS: u32 = 3;
/// But a first run, for which a user waits, stops at this many budgets whatever the round.
const MAX_OVERRUN: f64 = 4.0;

/// How a candidate did.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The provider, the route, and perhaps the library's solution.
    pub candidate: String,
    /// Its time in microseconds, or why it is refused.
    pub time_us: std::result::Result<f64, String>,
    /// How often it ran.
    pub runs: usize,
}

struct Runner {
    name: String,
    plan: Plan,
    /// The least and the most that its first run took, in which a library may have loaded its code.
    first_run: [Duration; 2],
    times: Vec<Duration>,
    /// What its time is divided by, in the ranking alone.
    handicap: f64,
}

impl Runner {
    fn new(
        site: &Site<'_>,
        candidate: &Candidate<'_>,
        plan: Plan,
        Trial { time, queueing, .. }: &Trial,
    ) -> Self {
        // On a real GPU the device's time may include the host's time in queueing, in which a library loads its
        // code. The CPU does the work as it is queued, and the emulator's clock does not count the host's time.
        let is_asynchronous = !site.is_on_cpu() && !site.code.is_emulated;
        let handicap = if is_numbered(&candidate.name) { 1.0 / SOLUTION_HANDICAP } else { 1.0 };
        let first_run = [if is_asynchronous { time.saturating_sub(*queueing) } else { *time }, *time];
        Self { name: candidate.name.clone(), plan, first_run, times: Vec::new(), handicap }
    }

    /// The mean of the faster half, which neither a coarse clock nor a disturbance moves much.
    fn time_us(&self) -> f64 {
        let faster = &self.times[..self.times.len().div_ceil(2)];
        let mean = faster.iter().sum::<Duration>().checked_div(faster.len() as u32);
        mean.unwrap_or(self.first_run[0]).as_nanos() as f64 / 1e3
    }

    fn score(&self) -> f64 {
        self.time_us() / self.handicap
    }
}

/// The outcomes, the winner first. The first candidate must be our default kernel, and `usual` names the one
/// that is taken without a table. `progress` hears what fraction is done.
pub fn race(
    site: &Site<'_>,
    candidates: &[Candidate<'_>],
    usual: &str,
    track: &mut Track,
    budget: &mut Budget,
    progress: &mut dyn FnMut(f64),
) -> Result<Vec<Outcome>> {
    let thoroughness = budget.thoroughness();
    let mut testbed = Testbed::new(site, track)?;
    let plan = Plan::for_candidate(site, &candidates[0])?;
    let mut referee = Referee::new(site, &mut testbed, &plan)?;
    let mut runners = vec![Runner::new(site, &candidates[0], plan, &referee.expected)];
    let mut refused = Vec::new();
    for (number, candidate) in candidates.iter().enumerate().skip(1) {
        // There must be time for its trial and then one round, if it is as fast as the default.
        let round: Duration = runners.iter().map(|runner| runner.first_run[0]).sum();
        if !budget.allows(round + 2 * runners[0].first_run[0]) {
            break;
        }
        match check(site, &mut testbed, candidate, &mut referee, &runners[0].plan, budget) {
            Ok(runner) => runners.push(runner),
            Err(why) => refused.push((candidate.name.clone(), why)),
        }
        progress(0.5 * (number + 1) as f64 / candidates.len() as f64);
    }
    if site.is_on_cpu() {
        for runner in runners.iter_mut().filter(|runner| runner.name == usual) {
            runner.handicap = CPU_HANDICAP;
        }
    }

    let fastest = runners.iter().map(|runner| runner.first_run[1]).min().unwrap_or_default();
    let hopeless =
        (HOPELESS_FACTOR * fastest).max(if site.is_on_cpu() { HOPELESS_ON_CPU } else { HOPELESS_ON_GPU });
    let mut field =
        Vec::from_iter(runners.iter_mut().filter(|it| it.first_run[0] <= hopeless || it.handicap > 1.0));
    let rounds = match thoroughness {
        // The emulator's clock counts instructions, and gives the same time again.
        _ if site.code.is_emulated => 1,
        Thoroughness::FirstRun => FIRST_RUN_ROUNDS,
        Thoroughness::Full => FULL_ROUNDS,
    };
    let mut start = Instant::now();
    for round in 1..=rounds {
        let round_start = Instant::now();
        let times = testbed.time(&Vec::from_iter(field.iter().map(|runner| &runner.plan)))?;
        for (runner, time) in field.iter_mut().zip(times) {
            runner.times.insert(runner.times.partition_point(|&other| other < time), time);
        }
        field.sort_by(|a, b| a.score().total_cmp(&b.score()));
        if round > 1 {
            // Noise shrinks with each round, and so does how far behind the leader a candidate may be.
            let limit = field[0].score() * (1.0 + 2.0 / f64::from(round));
            field.truncate(
                field.partition_point(|runner| runner.score() <= limit).min(FINALISTS.max(field.len() / 2)),
            );
        }
        if field.len() > FINALISTS {
            start = Instant::now();
        }
        let used = start.elapsed().div_duration_f64(budget.for_rounds);
        progress(0.5 + 0.5 * used.clamp(f64::from(round) / f64::from(rounds), 1.0));
        let is_late = used > MAX_OVERRUN && thoroughness == Thoroughness::FirstRun;
        if is_late
            || !budget.allows(round_start.elapsed())
            || (round >= MIN_ROUNDS && (field.len() == 1 || used > 1.0))
        {
            break;
        }
    }

    // Times from different rounds compare badly, so a candidate that lasted more rounds ranks higher.
    runners.sort_by(|a, b| b.times.len().cmp(&a.times.len()).then(a.score().total_cmp(&b.score())));
    let timed = runners.into_iter().map(|it| Outcome {
        time_us: Ok(it.time_us()),
        runs: 1 + it.times.len(),
        candidate: it.name,
    });
    Ok(timed
        .chain(refused.into_iter().map(|(candidate, why)| Outcome { candidate, time_us: Err(why), runs: 1 }))
        .collect())
}

/// Runs a candidate once, and compares its results with the default's. The error says why it is refused.
fn check(
    site: &Site<'_>,
    testbed: &mut Testbed<'_>,
    candidate: &Candidate<'_>,
    referee: &mut Referee,
    default: &Plan,
    budget: &mut Budget,
) -> std::result::Result<Runner, String> {
    let plan = Plan::for_candidate(site, candidate).map_err(|error| error.to_string())?;
    let found = testbed.run(&plan).map_err(|error| error.to_string())?;
    let (provider, _) = split(&candidate.name);
    if provider != OURS && !site.is_on_cpu() {
        budget.note_call(provider, found.queueing);
    }
    match referee.objection(site, testbed, default, &found).map_err(|error| error.to_string())? {
        Some(objection) => Err(objection),
        None => Ok(Runner::new(site, candidate, plan, &found)),
    }
}
