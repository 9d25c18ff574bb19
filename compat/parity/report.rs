//! The matrix, the diffs and the verdict.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::Path;
use super::allowed::{self, Judgement, Scope};
use crate::common::{json, text};
use crate::trace::Api;

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Verdict {
    /// But for these rows of the table.
    Same {
        allowed: Vec<&'static str>,
    },
    Differs {
        diff: String,
    },
    NotRun {
        cause: String,
    },
}

impl Verdict {
    fn needs(&self, row: &str) -> bool {
        matches!(self, Self::Same { allowed } if allowed.contains(&row))
    }
}

impl From<Judgement> for Verdict {
    fn from(judgement: Judgement) -> Self {
        judgement.difference.map_or(
            Self::Same {
                allowed: judgement.used,
            },
            |diff| Self::Differs { diff },
        )
    }
}

#[derive(Serialize)]
pub struct Row {
    pub scenario: String,
    pub api: Api,
    /// One for each path.
    pub verdicts: Vec<Verdict>,
}

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    paths: Vec<String>,
    rows: Vec<Row>,
    /// Rows of the table that no scenario needed.
    stale: Vec<String>,
    /// For each release that the table does not name, whose rows it was given.
    borrowed_rows: Vec<String>,
}

impl Report {
    pub(super) fn new(paths: &[Path], rows: Vec<Row>, is_whole_suite: bool) -> Self {
        let all_same = rows
            .iter()
            .flat_map(|row| &row.verdicts)
            .all(|verdict| matches!(verdict, Verdict::Same { .. }));
        let mut stale = Vec::new();
        let mut borrowed_rows = Vec::new();
        for (column, path) in paths.iter().enumerate() {
            let Path::Pi {
                version: Some(version),
                ..
            } = path
            else {
                continue;
            };
            let listed = allowed::listed_release(version);
            if listed != version {
                borrowed_rows.push(format!(
                    "pi {version} is not in the table, and was judged by the rows of {listed}"
                ));
            } else if is_whole_suite && all_same {
                let is_used = |id: &&str| rows.iter().any(|row| row.verdicts[column].needs(id));
                let ids = allowed::rows(Scope::Pi(version)).into_iter();
                let unused = ids.filter(|id| !is_used(id));
                stale.extend(unused.map(|id| format!("{id} for pi {version}")));
            }
        }
        Self {
            passed: all_same && stale.is_empty(),
            paths: paths.iter().map(Path::title).collect(),
            rows,
            stale,
            borrowed_rows,
        }
    }

    pub fn print(&self, as_json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        if as_json {
            return Ok(out.write_all(&json::line(self))?);
        }
        let cells = |row: &Row| {
            let verdicts = row
                .verdicts
                .iter()
                .enumerate()
                .map(|(column, verdict)| match verdict {
                    Verdict::Same { .. } if column == 0 => "as expected".into(),
                    Verdict::Same { allowed } if allowed.is_empty() => "same".into(),
                    Verdict::Same { allowed } => format!("same, {} allowed", allowed.len()),
                    Verdict::Differs { .. } => "DIFFERS".into(),
                    Verdict::NotRun { .. } => "NOT RUN".into(),
                });
            [row.scenario.clone(), json::name(&row.api)]
                .into_iter()
                .chain(verdicts)
                .collect::<Vec<String>>()
        };
        let header: Vec<&str> = ["SCENARIO", "API"]
            .into_iter()
            .chain(self.paths.iter().map(String::as_str))
            .collect();
        writeln!(out, "{}", text::table(&header, self.rows.iter().map(cells)))?;

        let mut differing = 0;
        let mut not_run = 0;
        let mut causes = Vec::new();
        for (row, (verdict, path)) in self.rows.iter().flat_map(|row| {
            row.verdicts
                .iter()
                .zip(&self.paths)
                .map(move |cell| (row, cell))
        }) {
            let place = format!("{} ({}), {path}", row.scenario, json::name(&row.api));
            match verdict {
                Verdict::Same { .. } => {}
                Verdict::Differs { diff } => {
                    differing += 1;
                    writeln!(
                        out,
                        "\n{place} (+) differs from the reference (-), {}",
                        text::printable(diff)
                    )?;
                }
                Verdict::NotRun { cause } => {
                    not_run += 1;
                    if !causes.contains(&cause) {
                        causes.push(cause);
                        writeln!(out, "\n{place} did not run: {}", text::printable(cause))?;
                    }
                }
            }
        }
        self.stale.iter().try_for_each(|row| {
            writeln!(
                out,
                "\nstale row in the table of allowed differences: {row}"
            )
        })?;
        for remark in &self.borrowed_rows {
            writeln!(out, "\n{remark}")?;
        }
        let verdict = if self.passed {
            "equivalent"
        } else {
            "NOT equivalent"
        };
        let cases = text::count(self.rows.len() as u64, "case");
        Ok(writeln!(
            out,
            "\n{verdict}: {cases} on {}; {differing} differ, {not_run} not run",
            self.paths.join(", ")
        )?)
    }
}
