//! Listings of who and what is using the daemon.

use atmiq_proto::{
    model::Result,
    wire::{
        ClientEntry, OverviewReply, OverviewRequest, Reply, Request, ServiceEntry,
        SubscriptionEntry, Summary, TopicEntry,
    },
};

use super::{Client, unexpected_reply};

fn overview(reply: Reply) -> Option<OverviewReply> {
    match reply {
        Reply::Overview(reply) => Some(*reply),
        _ => None,
    }
}

impl Client {
    pub fn summary(&mut self) -> Result<Summary> {
        let request = Request::Overview(OverviewRequest::Summary);
        match overview(self.call(&request, self.steady_patience())?) {
            Some(OverviewReply::Summary(summary)) => Ok(summary),
            _ => Err(unexpected_reply()),
        }
    }

    pub fn clients(&mut self) -> Result<Vec<ClientEntry>> {
        let request = |last: Option<&ClientEntry>| {
            let after = last.map(|last| last.id);
            Request::Overview(OverviewRequest::Clients { after })
        };
        self.pages(request, |reply| match overview(reply)? {
            OverviewReply::Clients(page) => Some(page),
            _ => None,
        })
    }

    pub fn services(&mut self) -> Result<Vec<ServiceEntry>> {
        let request = |last: Option<&ServiceEntry>| {
            let after = last.map(|last| last.service.clone());
            Request::Overview(OverviewRequest::Services { after })
        };
        self.pages(request, |reply| match overview(reply)? {
            OverviewReply::Services(page) => Some(page),
            _ => None,
        })
    }

    /// In order of name.
    pub fn topics(&mut self) -> Result<Vec<TopicEntry>> {
        let request = |last: Option<&TopicEntry>| {
            let after = last.map(|last| last.id);
            Request::Overview(OverviewRequest::Topics { after })
        };
        let mut all = self.pages(request, |reply| match overview(reply)? {
            OverviewReply::Topics(page) => Some(page),
            _ => None,
        })?;
        all.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        Ok(all)
    }

    pub fn subscriptions(&mut self) -> Result<Vec<SubscriptionEntry>> {
        let request = |last: Option<&SubscriptionEntry>| {
            let after = last.map(|last| last.key.clone());
            Request::Overview(OverviewRequest::Subscriptions { after })
        };
        self.pages(request, |reply| match overview(reply)? {
            OverviewReply::Subscriptions(page) => Some(page),
            _ => None,
        })
    }
}
