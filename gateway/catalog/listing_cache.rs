//! Listings as they were last written, for as long as they are true.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Listing, Snapshot, scopes_of};
use crate::{
    gateway::{auth::Caller, budget::RequestBudget},
    proto::Scope,
};

const MAX_LISTINGS: usize = 256;

/// All that a listing's bytes depend on.
#[derive(PartialEq)]
struct Key {
    format: &'static str,
    editions: [(Scope, u64); 2],
    view: String,
}

impl Key {
    fn new(snapshot: &Snapshot, caller: &Caller, format: &'static str) -> Self {
        let editions = scopes_of(caller).map(|it| (it.clone(), snapshot.edition(&it)));
        Self { format, editions, view: caller.listing_key() }
    }

    fn is_current(&self, snapshot: &Snapshot) -> bool {
        self.editions.iter().all(|(scope, edition)| snapshot.edition(scope) == *edition)
    }
}

pub(in crate::gateway) struct ListingCache {
    max_bytes: usize,
    /// The one that was used last is first.
    listings: Mutex<VecDeque<(Key, Bytes)>>,
}

impl ListingCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, listings: Mutex::default() }
    }

    /// The caller's listing in one format, if it is written already.
    pub fn known(
        &self,
        snapshot: &Snapshot,
        caller: &Caller,
        format: &'static str,
    ) -> Option<Bytes> {
        let (key, mut all) = (Key::new(snapshot, caller, format), self.listings.lock());
        let known = take(&mut all, &key)?;
        all.push_front((key, known.clone()));
        Some(known)
    }

    /// The same, which `write` gives if need be. None if the budget has no room for it.
    pub fn get(
        &self,
        snapshot: &Snapshot,
        caller: &Caller,
        budget: &RequestBudget,
        (format, write): (&'static str, impl FnOnce(Listing<'_>) -> Vec<u8>),
    ) -> Option<Bytes> {
        if let Some(known) = self.known(snapshot, caller, format) {
            return budget.try_add(known.len()).then_some(known);
        }
        let key = Key::new(snapshot, caller, format);
        let listing = Some(snapshot.list(caller)).filter(|it| budget.try_add(it.bytes()))?;
        let written = Bytes::from(write(listing).into_boxed_slice());
        let (mut all, mut bytes) = (self.listings.lock(), 0);
        if written.len() + key.view.len() <= self.max_bytes {
            take(&mut all, &key);
            all.push_front((key, written.clone()));
        }
        let fitting = all.iter().take(MAX_LISTINGS).take_while(|(key, listing)| {
            bytes += key.view.len() + listing.len();
            bytes <= self.max_bytes
        });
        let count = fitting.count();
        all.truncate(count);
        Some(written)
    }

    /// Only to free memory: no caller would be given these any more.
    pub fn drop_outdated(&self, now: &Snapshot) {
        self.listings.lock().retain(|it| it.0.is_current(now));
    }
}

fn take(all: &mut VecDeque<(Key, Bytes)>, key: &Key) -> Option<Bytes> {
    Some(all.remove(all.iter().position(|it| it.0 == *key)?)?.1)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http::HeaderMap;

    use super::*;
    use crate::{
        gateway::{
            auth::Authority,
            budget::Budget,
            catalog::{Admission, Catalog, NodeIndex, Replica, StreamId},
            config::Settings,
        },
        proto::{headers, v1},
    };

    #[test]
    fn a_listing_is_written_again_only_for_another_view_or_after_its_own_change() {
        let (admission, cache) = (Admission::new(&Settings::default()), ListingCache::new(1 << 20));
        let (mut catalog, authority) =
            (Catalog::new(&admission, None), Authority::new(&Settings::default()).unwrap());
        let budget = RequestBudget::open(&Budget::new(1 << 30).for_connection());
        let is_written = |catalog: &Catalog, format, header: Option<(&str, &str)>| {
            let map = HeaderMap::from_iter(
                header.map(|it| (it.0.parse().unwrap(), it.1.parse().unwrap())),
            );
            let caller =
                Caller::new(authority.identify(&map).now_or_never().unwrap().unwrap(), &map)
                    .unwrap();
            let (snapshot, mut is_written) = (catalog.snapshot(), false);
            let names = |it: Listing<'_>| format!("{:?}", it.0).into_bytes();
            let write = |it: Listing<'_>| {
                is_written = true;
                names(it)
            };
            let listing = cache.get(&snapshot, &caller, &budget, (format, write)).unwrap();
            assert_eq!(listing, names(snapshot.list(&caller)));
            is_written
        };
        let others = [
            (headers::DENY, "lsp"),
            (headers::ALLOW, "lsp"),
            (headers::ALLOW, ""),
            (headers::MODE, "search"),
            (headers::MODE, "code"),
        ];
        for expected in [true, false] {
            assert_eq!(
                [is_written(&catalog, "a", None), is_written(&catalog, "b", None)],
                [expected; 2]
            );
            assert_eq!(others.map(|it| is_written(&catalog, "a", Some(it))), [expected; 5]);
        }
        for (number, (workspace, expected)) in
            (0..).zip([("other", false), ("default", true), ("*", true)])
        {
            let (stream, replica) = (
                StreamId(NodeIndex::HERE, number),
                Replica { owner: "".into(), instance: workspace.into() },
            );
            let tool = v1::Tool {
                name: format!("t{number}"),
                input_schema_json: "{}".into(),
                ..Default::default()
            };
            let offers = vec![v1::Offer { tool: Some(tool), ..Default::default() }];
            catalog.attach(stream, "p", workspace.parse().unwrap(), replica);
            catalog.register(stream, "b", admission.check(offers, None, |_| None), None);
            cache.drop_outdated(&catalog.snapshot());
            assert_eq!(cache.listings.lock().is_empty(), expected);
            assert_eq!(is_written(&catalog, "a", None), expected);
        }
    }
}
