//! Filters that a program applies itself.

use std::sync::Arc;

use atmiq_proto::format::{event::check_type_name, expression::broker::EventFilter};

use super::{event::definition_if_checked, *};

struct LocalFilter {
    type_name: String,
    definition: Option<Arc<TypeDef>>,
    expression: EventFilter,
}

static FILTERS: Registry<LocalFilter> = Registry::new(Code::InvalidFilter);

calls!(
    /// With a NULL client the type need not be defined.
    fn awNewBrokerFilter(
        client: BrokerClient,
        type_name: *const c_char,
        expression: *const c_char,
        filter: *mut BrokerFilter,
    ) {
        let (name, source, filter) = (text(type_name)?, text(expression)?, out(filter)?);
        check_type_name(name)?;
        filter.write(FILTERS.insert(LocalFilter {
            type_name: name.into(),
            definition: definition_if_checked(client, name)?,
            expression: EventFilter::parse(source)?,
        }));
        Ok(())
    }

    /// An event of another type does not match.
    fn awMatchFilter(filter: BrokerFilter, event: BrokerEvent, matches: *mut BrokerBoolean) {
        let matches = out(matches)?;
        let filter = FILTERS.get(filter)?;
        with_event(event, |live| {
            let definition = filter.definition.as_deref().or(live.definition.as_deref());
            let is_match = live.event.type_name == filter.type_name
                && filter.expression.matches(&live.event, definition)?;
            matches.write(is_match.into());
            Ok(())
        })
    }

    fn awDeleteFilter(filter: BrokerFilter) {
        FILTERS.remove(filter).map(drop)
    }
);
