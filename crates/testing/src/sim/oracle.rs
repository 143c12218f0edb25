//! The model: what clients did, what they were told, and what they saw.
//!
//! An act puts messages in places and takes them out, all or nothing. Its fate is learnt from a
//! reply, or deduced from the messages that turn up. To learn two fates is a broken promise.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use atmiq_proto::model::{Message, MessageId, Priority, Result, Serial, TransactionId};
use bytes::Bytes;

use super::{client::Moment, daemon::STORE, skewed};

/// A queue, or one reader's view of a topic.
pub type Place = &'static str;

/// Names a body.
pub type Token = usize;

#[derive(Clone, Copy, Debug)]
pub struct Act(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It may be rolled back at any time, and must not take effect.
    Working,
    /// It must neither take effect nor be rolled back.
    Prepared,
    /// It may have taken effect.
    Asked,
    Happened,
    Never,
}

struct Item {
    put: Act,
    /// The latest attempt. All before it failed.
    take: Option<Act>,
    label: Option<(MessageId, Priority)>,
    due: Option<Moment>,
}

/// Priority, then arrival.
type Rank = (Reverse<Priority>, Option<Serial>);

#[derive(Default)]
pub struct Oracle {
    fates: Vec<Fate>,
    bodies: BTreeMap<Bytes, Token>,
    items: BTreeMap<(Place, Token), Item>,
    /// Messages whose rank is known, and that may still be queued.
    ranked: BTreeMap<Place, BTreeMap<Rank, Token>>,
    ids: BTreeSet<String>,
    /// While a reply is lost and its client's death has yet to be noticed.
    pub has_unknown_locks: bool,
    /// While replies may overtake one another.
    pub is_overlapping: bool,
    pub sightings: u64,
    /// The transactions whose branch in the database has committed.
    pub database: HashSet<TransactionId>,
}

impl Oracle {
    pub fn begin(&mut self, fate: Fate) -> Act {
        self.fates.push(fate);
        Act(self.fates.len() - 1)
    }

    /// Records a client's intent. An act that is known to have failed stays so.
    pub fn intend(&mut self, act: Act, fate: Fate) {
        if self.fates[act.0] != Fate::Never {
            self.fates[act.0] = fate;
        }
    }

    pub fn learn(&mut self, act: Act, fate: Fate, evidence: impl FnOnce() -> String) {
        use Fate::*;
        let before = std::mem::replace(&mut self.fates[act.0], fate);
        let follows = matches!(
            (before, fate),
            (Working, Prepared | Never) | (Asked, Happened | Never)
        );
        require!(
            follows || before == fate,
            "{}, but {act:?} stood as {before:?}",
            evidence()
        );
    }

    pub fn told(&mut self, act: Act, fate: Fate) {
        self.learn(act, fate, || format!("a client was told {fate:?}"));
    }

    /// For a commit that must show nothing until its database has followed.
    pub fn withhold(&mut self, act: Act) {
        let before = std::mem::replace(&mut self.fates[act.0], Fate::Prepared);
        require!(
            before == Fate::Asked,
            "{act:?} was {before:?} before its database"
        );
    }

    /// Whether `body` was put in `place`, and is not known to have been taken.
    pub fn is_owed(&self, place: Place, body: &[u8]) -> bool {
        let item = (self.bodies.get(body)).and_then(|&token| self.items.get(&(place, token)));
        item.is_some_and(|item| {
            item.take
                .is_none_or(|take| self.fates[take.0] != Fate::Happened)
        })
    }

    /// For an act that is one request.
    pub fn conclude<T>(&mut self, act: Act, result: &Result<T>) {
        match result {
            Ok(_) => self.told(act, Fate::Happened),
            Err(error) if error.kind().outcome_is_unknown() => {}
            Err(_) => self.told(act, Fate::Never),
        }
    }

    pub fn new_id(&mut self, id: impl std::fmt::Display) {
        require!(self.ids.insert(id.to_string()), "id {id} was given twice");
    }

    /// Makes a body like no other, which `act` puts in each of `places`.
    pub fn put(&mut self, act: Act, places: &[Place]) -> (Token, Bytes) {
        self.put_wrapped(act, places, |_, text| text.into())
    }

    pub fn put_wrapped(
        &mut self,
        act: Act,
        places: &[Place],
        wrap: impl FnOnce(Token, String) -> Bytes,
    ) -> (Token, Bytes) {
        let token = self.bodies.len();
        let word = format!("{token}:");
        let body = wrap(token, word.repeat(1 + skewed(13) as usize / word.len()));
        self.bodies.insert(body.clone(), token);
        for &place in places {
            let item = Item {
                put: act,
                take: None,
                label: None,
                due: None,
            };
            self.items.insert((place, token), item);
        }
        (token, body)
    }

    /// Records what the reply to an enqueue settles.
    pub fn label(
        &mut self,
        (place, token): (Place, Token),
        id: MessageId,
        priority: Priority,
        due: Option<Moment>,
    ) {
        self.new_id(id);
        let item = self.items.get_mut(&(place, token)).expect("it was put");
        (item.label, item.due) = (Some((id, priority)), due);
        let rank = (Reverse(priority), id.serial_in(STORE));
        self.ranked.entry(place).or_default().insert(rank, token);
    }

    /// A reader was given `body`, so it was put there and has not been taken.
    pub fn see(&mut self, place: Place, body: &[u8]) -> Token {
        let token = self.bodies.get(body).copied();
        let Some((token, item)) = token.and_then(|t| Some((t, self.items.get(&(place, t))?)))
        else {
            broken!(
                "{place} gave a body that nobody put there: {:.80}",
                body.escape_ascii()
            );
        };
        let (put, take) = (item.put, item.take);
        self.sightings += 1;
        self.learn(put, Fate::Happened, || {
            format!("{place} gave message {token}")
        });
        if let Some(take) = take {
            self.learn(take, Fate::Never, || {
                format!("{place} gave message {token} again")
            });
        }
        token
    }

    pub fn see_message(&mut self, place: Place, message: &Message, now: Moment) -> Token {
        let token = self.see(place, &message.content.data);
        let item = &self.items[&(place, token)];
        require!(
            (item.label).is_none_or(|label| label == (message.id, message.priority)),
            "message {token} in {place} has changed its id or priority"
        );
        require!(
            item.due
                .is_none_or(|due| now.has_reached(due) != Some(false)),
            "{place} gave message {token} before its delay ended"
        );
        token
    }

    /// Checks that nothing was ready ahead of what a dequeue gave, or at all if it gave nothing.
    pub fn check_order(&mut self, place: Place, given: Option<Token>, now: Moment) {
        let (fates, items) = (&self.fates, &self.items);
        let fate_of_take = |item: &Item| item.take.map_or(Fate::Never, |take| fates[take.0]);
        let ranked = self.ranked.entry(place).or_default();
        ranked.retain(|_, token| {
            let item = &items[&(place, *token)];
            fates[item.put.0] != Fate::Never && fate_of_take(item) != Fate::Happened
        });
        let is_unsure = self.has_unknown_locks || self.is_overlapping;
        if is_unsure || given.is_some_and(|t| items[&(place, t)].label.is_none()) {
            return;
        }
        for &token in ranked.values().take_while(|&&token| Some(token) != given) {
            let item = &items[&(place, token)];
            let is_ready = fates[item.put.0] == Fate::Happened
                && fate_of_take(item) == Fate::Never
                && item
                    .due
                    .is_none_or(|due| now.has_reached(due) == Some(true));
            require!(
                !is_ready,
                "{place} gave {given:?} while message {token} was due first"
            );
        }
    }

    /// Checks that the message made for `place` just before this one has been taken.
    pub fn check_sequence(&self, place: Place, token: Token) {
        if let Some((&(_, before), item)) = self.items.range((place, 0)..(place, token)).next_back()
        {
            let is_taken = item
                .take
                .is_some_and(|take| self.fates[take.0] != Fate::Never);
            require!(is_taken, "{place} gave message {token} ahead of {before}");
        }
    }

    /// A reader was given this message of a group, so the taking of the one before has committed.
    pub fn check_group(&mut self, group: Place, token: Token) {
        self.check_sequence(group, token);
        let before = self.items.range((group, 0)..(group, token)).next_back();
        if let Some(take) = before.and_then(|(_, item)| item.take) {
            self.learn(take, Fate::Happened, || {
                format!("{group} went on to message {token}")
            });
        }
    }

    pub fn take(&mut self, act: Act, place: Place, token: Token) {
        self.items
            .get_mut(&(place, token))
            .expect("it was seen")
            .take = Some(act);
    }

    /// For a message that is gone as soon as it is seen.
    pub fn consume(&mut self, place: Place, token: Token) {
        let act = self.begin(Fate::Happened);
        self.take(act, place, token);
    }

    /// Once every place is empty, all that was put must have been taken. Gives how many were.
    pub fn audit(&mut self) -> u64 {
        let takes = self
            .items
            .iter()
            .filter_map(|(&key, item)| Some((key, item.take?)));
        for ((place, token), take) in takes.collect::<Vec<_>>() {
            if self.fates[take.0] != Fate::Never {
                self.learn(take, Fate::Happened, || {
                    format!("message {token} has left {place}")
                });
            }
        }
        let mut delivered = 0;
        for (&(place, token), item) in &self.items {
            if item
                .take
                .is_some_and(|take| self.fates[take.0] == Fate::Happened)
            {
                delivered += 1;
            } else if self.fates[item.put.0] == Fate::Happened {
                broken!("message {token} never came out of {place}");
            }
        }
        delivered
    }
}
