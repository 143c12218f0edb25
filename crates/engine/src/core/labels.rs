//! What a message is grouped, told apart and found by.

use std::sync::Arc;

use atmiq_proto::{
    format::record::{HeaderKey, keys_of},
    model::{Content, CorrelationId, Result, invalid},
};
use serde::{Deserialize, Serialize};

use super::Budget;
use crate::config::{Grouping, LabelSource, QueueConfig};

/// Most messages have none. Its fields are stored by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    pub group: Option<Box<str>>,
    pub unique_id: Option<Box<str>>,
    /// Of its headers.
    pub keys: Box<[HeaderKey]>,
}

impl Labels {
    pub(crate) fn of(
        content: &Content,
        group: Option<String>,
        unique_id: Option<String>,
    ) -> Option<Arc<Self>> {
        let has_any = group.is_some() || unique_id.is_some() || !content.headers.is_empty();
        has_any.then(|| {
            Arc::new(Self {
                group: group.map(Into::into),
                unique_id: unique_id.map(Into::into),
                keys: keys_of(&content.headers),
            })
        })
    }

    /// At most how many bytes a store takes for them.
    pub(super) fn stored_size(&self) -> usize {
        let texts = self.group.iter().chain(&self.unique_id);
        texts.map(|text| text.len()).sum::<usize>() + 5 * self.keys.len() + 16
    }
}

/// A message, as a queue's settings read it.
#[derive(Clone, Copy)]
pub(crate) struct Labelling<'a> {
    pub config: &'a QueueConfig,
    pub content: &'a Content,
    pub correlation: Option<&'a CorrelationId>,
    pub budget: &'a Budget,
}

impl Labelling<'_> {
    pub fn group(self) -> Result<Option<String>> {
        match &self.config.group_by {
            Some(Grouping::By(source)) => self.read("group_by", source),
            Some(Grouping::WholeQueue) | None => Ok(None),
        }
    }

    pub fn unique_id(self) -> Result<Option<String>> {
        (self.config.unique_by.as_ref()).map_or(Ok(None), |source| self.read("unique_by", source))
    }

    fn read(self, setting: &str, source: &LabelSource) -> Result<Option<String>> {
        if source.reads_body() {
            self.budget.scan(self.content.data.len());
        }
        (source.label_of(self.content, self.correlation))
            .map_err(|cause| invalid(format!("the queue's {setting} is {source}, and {cause}")))
    }
}
