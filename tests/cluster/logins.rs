//! People's logins at a server, across nodes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use toolgate::client::{Client, Identity};

use super::*;
use crate::{
    access::{key, secret},
    govern::call,
    secrets::{Browser, Crm, in_chromium, keys, link_for, link_in, node_script},
};

const CALLS: usize = 10_000;

/// Three nodes behind one address, at which `crm` is listed.
struct Company {
    cluster: Cluster,
    crm: Crm,
    balancer: TcpProxy,
    _rest: (Postgres, Process),
}

impl Company {
    async fn start(more: &str, crm: Value) -> Self {
        let (postgres, etcd, crm) =
            tokio::join!(Postgres::start(), Etcd::start(&[]), Crm::start(crm));
        let addresses = [(); 3].map(|()| own_address());
        let balancer = TcpProxy::to(addresses.clone()).await;
        let settings = format!(
            "public_url = 'http://{}'\ndatabase = '{}'\n{more}{}{}",
            balancer.address,
            Postgres::url(&postgres.address),
            key("admin", "admin", ""),
            keys()
        );
        let nodes =
            join_all(addresses.map(|it| Member::start_behind(&etcd, &settings, it.clone(), it)))
                .await;
        let cluster = Cluster { etcd, nodes };
        cluster.until_linked().await;
        let bridge = crm.listed_at(&cluster.nodes[0], &mut crm.bridge(&cluster.urls())).await;
        cluster.until_replicas("crm__whoami", 1).await;
        Self { cluster, crm, balancer, _rest: (postgres, bridge) }
    }

    /// One that prefers each node.
    async fn clients(&self, token: &str) -> Vec<Client> {
        let mut identity = Identity::default();
        identity.token = Some(token.into());
        let urls = Vec::from_iter(self.cluster.nodes.iter().map(|it| it.url.clone()));
        let connecting =
            (0..3).map(|at| Client::connect([&urls[at..], &urls[..at]].concat(), &identity));
        join_all(connecting).await.into_iter().map(Result::unwrap).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_load_expiries_and_a_kill_no_call_carries_the_others_token() {
    let issuer = Process::start(&mut node_script(include_str!("../peers/issuer.mjs"), 3600));
    let oidc = format!(
        "[oidc]\nissuer = '{}'\nresource = 'https://tools.example.com/mcp'\nscopes = ['tools']\nclient_id = 'toolgate'\n",
        issuer.printed("issuer at ").await
    );
    let company = Company::start(&oidc, json!({"seconds": 4})).await;
    let mut people = Vec::new();
    for person in ["ada", "grace"] {
        let page = format!("http://{}/connections#/none", company.balancer.address);
        let token =
            in_chromium(json!({"url": page, "person": person, "refusal": "has expired"})).await;
        let clients = company.clients(&token).await;
        let url = link_for(&clients[1], "crm__whoami").await;
        in_chromium(json!({"url": url, "person": "olga", "refusal": "made for somebody else"}))
            .await;
        in_chromium(json!({"url": url, "person": person, "account": person})).await;
        people.push((person, token, clients));
    }

    let (answered, refused, logging_in) =
        (AtomicUsize::new(0), AtomicUsize::new(0), tokio::sync::Mutex::new(()));
    let calling = async |lane: usize| {
        let (person, token, clients) = &people[lane % 2];
        for turn in lane.. {
            let client = &clients[turn % 3];
            let Ok(result) = within(
                "a result",
                client.call(Call::new("crm__whoami", json!({"expected": person}))),
            )
            .await
            else {
                continue;
            };
            match result.code() {
                None => {
                    assert_eq!(result.text(), *person);
                    if answered.fetch_add(1, Relaxed) >= CALLS {
                        return;
                    }
                }
                // The node that was killed may have held a refresh token.
                Some("AUTH_REQUIRED") => {
                    let _alone = logging_in.lock().await;
                    if let Some(error) = call(client, "crm__whoami", "{}")
                        .await
                        .error
                        .filter(|it| it.code == "AUTH_REQUIRED")
                    {
                        Browser::holding(token).log_in(&link_in(&error.message), person).await;
                    }
                }
                Some(_) => {
                    refused.fetch_add(1, Relaxed);
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                }
            }
        }
    };
    let faults = async {
        for step in 1..10 {
            eventually("more calls", async || answered.load(Relaxed) >= step * CALLS / 10).await;
            match step {
                // The one that the bridge is attached to.
                4 => company.cluster.nodes[0].process.signal(Signal::KILL),
                _ => _ = company.crm.control(json!({"forget": ["access"]})).await,
            }
        }
    };
    tokio::join!(join_all((0..16).map(calling)), faults);
    let seen = company.crm.control(json!({})).await;
    println!(
        "{} calls, {} refreshes, {} refused",
        seen["calls"],
        seen["refreshes"],
        refused.into_inner()
    );
    assert!(seen["calls"].as_u64() >= Some(CALLS as u64) && seen["refreshes"].as_u64() >= Some(14));
    assert_eq!((&seen["crossed"], &seen["reuses"]), (&json!(0), &json!(0)));
}

#[tokio::test]
async fn a_refresh_token_that_a_killed_node_has_sent_is_not_sent_again() {
    let company = Company::start("", json!({})).await;
    let (ada, crm) = (company.clients(&secret("ada")).await, &company.crm);
    Browser::of("ada").log_in(&link_for(&ada[0], "crm__whoami").await, "ada").await;
    crm.control(json!({"forget": ["access"], "isListedOpenly": true, "stallsRefreshes": true}))
        .await;
    let lost = ada[2].call(Call::new("crm__whoami", "{}"));
    let killing = async {
        eventually("its refresh", async || crm.seen("stalled").await == 1).await;
        company.cluster.nodes[2].process.signal(Signal::KILL);
    };
    let _ = tokio::join!(lost, killing);
    crm.control(json!({"stallsRefreshes": false})).await;
    for result in join_all(ada[..2].iter().map(|it| call(it, "crm__whoami", "{}"))).await {
        assert_has(&refusal(&result, "AUTH_REQUIRED").message, "has expired");
    }
    assert_eq!(crm.seen("reuses").await, 0);
}
