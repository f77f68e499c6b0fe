//! The task board.

use super::{teammates::PUPPET, *};

on_both_databases!(
    of_members_who_claim_at_once_one_wins,
    dependencies_block_and_never_form_a_cycle
);

async fn of_members_who_claim_at_once_one_wins(rig: Rig) {
    let (_team, lead) = (rig.team(&PUPPET).await, rig.agent("c"));
    let members = [lead.clone(), rig.puppet(&lead, "a").await.0, rig.puppet(&lead, "b").await.0];
    for id in 1..=12 {
        assert_eq!(lead.get("team_task_create", json!({"title": "T"})).await["id"], id);
        let claim = [json!({"id": id, "claim": true}), json!({"id": id, "status": "in_progress"})];
        let claims = members.iter().map(|it| it.call("team_task_update", claim[id % 2].clone()));
        let (won, lost): (Vec<_>, Vec<_>) = futures_util::future::join_all(claims)
            .await
            .into_iter()
            .partition(|it| it.error.is_none());
        assert_eq!(won.len(), 1);
        let owner = format!("{} owns it", structured(&won[0])["owner"].as_str().unwrap());
        lost.iter().for_each(|it| assert_has(&refusal(it, "TEAM_TASK_CONFLICT").message, &owner));
    }

    lead.get("team_task_create", json!({"title": "T", "owner": "a"})).await;
    for (member, change, is_allowed) in [
        (2, json!({"id": 13, "status": "done"}), false),
        (0, json!({"id": 13, "owner": "b"}), false),
        (0, json!({"id": 13, "owner": "b", "revision": 1}), true),
        (2, json!({"id": 13, "status": "done", "revision": 1}), false),
        (2, json!({"id": 13, "status": "done", "revision": 2}), true),
    ] {
        let result = members[member].call("team_task_update", change).await;
        assert_eq!(result.code(), (!is_allowed).then_some("TEAM_TASK_CONFLICT"));
    }
}

async fn dependencies_block_and_never_form_a_cycle(rig: Rig) {
    let (_team, lead) = (rig.team(&[]).await, rig.agent("c"));
    for depends_on in [json!([]), json!([1]), json!([2, 2])] {
        lead.get("team_task_create", json!({"title": "T", "depends_on": depends_on})).await;
    }
    refusal(
        &lead.call("team_task_create", json!({"title": "T", "depends_on": [4]})).await,
        "TEAM_NO_SUCH_TASK",
    );
    for (change, code) in [
        (json!({"id": 1, "depends_on": [3]}), "TEAM_TASK_CYCLE"),
        (json!({"id": 1, "depends_on": [1]}), "TEAM_TASK_CYCLE"),
        (json!({"id": 2, "claim": true}), "TEAM_TASK_BLOCKED"),
        (json!({"id": 0}), "TEAM_NO_SUCH_TASK"),
        (json!({"id": 1, "owner": "nobody"}), "TEAM_NO_SUCH_MEMBER"),
    ] {
        refusal(&lead.call("team_task_update", change).await, code);
    }
    assert_eq!(
        lead.get("team_task_update", json!({"id": 1, "status": "done"})).await["revision"],
        2
    );
    let open = lead.get("team_task_list", json!({"status": "open"})).await;
    assert_eq!(column(&open["tasks"], "blocked_by"), json!([[], [2]]));
}
