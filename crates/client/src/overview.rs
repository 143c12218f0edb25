//! Listings of who and what is using the daemon.

use atmiq_proto::{
    model::Result,
    wire::{ClientEntry, ServiceEntry, SubscriptionEntry, Summary, TopicEntry, request},
};

use super::Client;

impl Client {
    pub fn summary(&mut self) -> Result<Summary> {
        self.ask(request::Summarize, self.steady_patience())
    }

    pub fn clients(&mut self) -> Result<Vec<ClientEntry>> {
        let request = |last: Option<&ClientEntry>| {
            let after = last.map(|last| last.id);
            request::ListClients { after }
        };
        self.pages(request)
    }

    pub fn services(&mut self) -> Result<Vec<ServiceEntry>> {
        let request = |last: Option<&ServiceEntry>| {
            let after = last.map(|last| last.service.clone());
            request::ListServices { after }
        };
        self.pages(request)
    }

    /// In order of name.
    pub fn topics(&mut self) -> Result<Vec<TopicEntry>> {
        let request = |last: Option<&TopicEntry>| {
            let after = last.map(|last| last.id);
            request::ListTopics { after }
        };
        let mut all = self.pages(request)?;
        all.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        Ok(all)
    }

    pub fn subscriptions(&mut self) -> Result<Vec<SubscriptionEntry>> {
        let request = |last: Option<&SubscriptionEntry>| {
            let after = last.map(|last| last.key.clone());
            request::ListSubscriptions { after }
        };
        self.pages(request)
    }
}
