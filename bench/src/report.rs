//! Results: a table, `latest.json` and plots.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::measure::median;
use crate::plan::Plan;
use crate::plot::{self, Figure};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("none"),
            Self::AtLeast(bound) => write!(formatter, "≥ {bound}"),
            Self::AtMost(bound) => write!(formatter, "≤ {bound}"),
        }
    }
}

/// One ratio, over its rounds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub target: Target,
    /// What the sides did, and whether it was emulated or simulated.
    pub note: String,
}

impl Row {
    pub fn new(
        name: &str,
        target: Target,
        ratios: impl IntoIterator<Item = f64>,
        note: String,
    ) -> Self {
        let ratios: Vec<f64> =
            ratios.into_iter().map(|ratio| (ratio * 1000.0).round() / 1000.0).collect();
        let (min, max) = ratios
            .iter()
            .fold((f64::MAX, 0f64), |(min, max), &ratio| (min.min(ratio), max.max(ratio)));
        Self { name: name.into(), median: median(ratios), min, max, target, note }
    }

    pub fn is_missed(&self) -> bool {
        match self.target {
            Target::None => false,
            Target::AtLeast(bound) => self.median < bound,
            Target::AtMost(bound) => self.median > bound,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    format: u32,
    machine: String,
    records: u32,
    rounds: u32,
    /// Each row's median.
    ratios: BTreeMap<String, f64>,
    rows: Vec<Row>,
    figures: Vec<Figure>,
}

impl Report {
    pub fn new(plan: &Plan) -> Self {
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let models: Vec<&str> = cpus
            .lines()
            .filter_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1))
            .collect();
        let guest = if cpus.contains(" hypervisor") { ", a virtual machine" } else { "" };
        let machine =
            format!("{} x {}{guest}", models.len(), models.first().unwrap_or(&"unknown CPU"));
        let (ratios, rows, figures) = Default::default();
        Self {
            format: 1,
            machine,
            records: plan.records,
            rounds: plan.rounds,
            ratios,
            rows,
            figures,
        }
    }

    pub fn add(&mut self, row: Row) {
        eprintln!(
            "{}: {:.2} ({:.2} to {:.2}). {}",
            row.name, row.median, row.min, row.max, row.note
        );
        self.ratios.insert(row.name.clone(), row.median);
        self.rows.push(row);
    }

    pub fn add_figure(&mut self, figure: Figure) {
        eprintln!("{figure}");
        self.figures.push(figure);
    }

    /// The rows, as Markdown.
    pub fn table(&self) -> String {
        let mut table =
            String::from("| Row | Ratio | Spread | Target | Sides |\n|---|---|---|---|---|\n");
        for row @ Row { name, median, min, max, target, note } in &self.rows {
            let missed = if row.is_missed() { ", **missed**" } else { "" };
            let _ = writeln!(
                table,
                "| `{name}` | {median:.2} | {min:.2} to {max:.2} | {target}{missed} | {note} |"
            );
        }
        table
    }

    /// Writes the results, beside those already in `folder` of rows that were not run again.
    pub fn save(mut self, folder: &Path) -> Result<()> {
        let json = folder.join("latest.json");
        let earlier =
            std::fs::read(&json).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let settings = |report: &Self| (report.machine.clone(), report.records, report.rounds);
        if let Some(mut earlier) = earlier.filter(|earlier| settings(earlier) == settings(&self)) {
            earlier.rows.retain(|row| !self.ratios.contains_key(&row.name));
            earlier.figures.retain(|old| self.figures.iter().all(|new| new.name != old.name));
            self.ratios.extend(earlier.rows.iter().map(|row| (row.name.clone(), row.median)));
            self.rows.extend(earlier.rows);
            self.figures.extend(earlier.figures);
        }
        let order = || crate::rows::GROUPS.iter().flat_map(|group| group.rows);
        self.rows.sort_by_key(|row| order().position(|name| *name == row.name));
        let write = || -> Result<()> {
            std::fs::create_dir_all(folder)?;
            std::fs::write(&json, serde_json::to_string_pretty(&self)? + "\n")?;
            let heading =
                format!("Measured on {}. Medians of {} rounds.", self.machine, self.rounds);
            std::fs::write(folder.join("table.md"), format!("{heading}\n\n{}", self.table()))?;
            plot::bars(&self.rows, &folder.join("ratios.svg"))?;
            self.figures
                .iter()
                .try_for_each(|figure| figure.draw(&folder.join(format!("{}.svg", figure.name))))
        };
        write().with_context(|| format!("cannot write the results to {}", folder.display()))
    }
}
