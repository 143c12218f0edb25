//! The log of refusals, which no client can flood.

use std::{collections::BTreeMap, time::Duration};

use atmiq_engine::Tick;
use atmiq_proto::model::Account;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_ACCOUNT: u64 = 10;
const ACCOUNTS_PER_PERIOD: usize = 20;

#[derive(Default)]
pub(super) struct RefusalLog {
    /// For each account, so that one's refusals do not hide another's.
    counts: BTreeMap<Account, u64>,
    /// Those of accounts that found no place among the counts.
    others: u64,
    period_ends_at: Option<Tick>,
}

impl RefusalLog {
    pub fn note(&mut self, account: &Account, client: &str, cause: &str) {
        if self.counts.len() >= ACCOUNTS_PER_PERIOD && !self.counts.contains_key(account) {
            return self.others += 1;
        }
        let count = self.counts.entry(account.clone()).or_default();
        *count += 1;
        if *count <= LINES_PER_ACCOUNT {
            // As fields, which the log quotes and escapes.
            tracing::warn!(client, cause, "refused");
        }
    }

    /// When [`RefusalLog::advance`] next has work.
    pub fn next_deadline(&self) -> Option<Tick> {
        self.period_ends_at
    }

    pub fn advance(&mut self, now: Tick) {
        match self.period_ends_at {
            Some(end) if end <= now => self.end_period(),
            None if !self.counts.is_empty() => self.period_ends_at = Some(now.after(PERIOD)),
            _ => {}
        }
    }

    /// Sums up what was left out.
    pub fn end_period(&mut self) {
        let Self { counts, others, .. } = std::mem::take(self);
        for (account, count) in counts {
            if let count @ 1.. = count.saturating_sub(LINES_PER_ACCOUNT) {
                let account = account.to_string();
                tracing::warn!(account, count, "further refusals were not logged");
            }
        }
        if others > 0 {
            tracing::warn!(
                count = others,
                "refusals of yet other accounts were not logged"
            );
        }
    }
}
