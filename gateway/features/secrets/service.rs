//! `SecretService`, which the connections page uses too.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;
use tonic::{Request, Response, Status};
use tracing::info;

use super::{
    Proof, Return, Secrets,
    logins::own_subject,
    oauth::Scopes,
    record::{Login, Value},
    servers::Server,
    store::{RowKey, digest},
};
use crate::{
    common::text::quote,
    gateway::{
        auth::{Caller, Credential, caller_of, credential_of},
        config::Role,
        db::{now, timestamp},
    },
    proto::{
        ToolName,
        v1::{secret_service_server::SecretService, *},
    },
};

const MAX_VALUE_BYTES: usize = 16 << 10;

type Answer<T> = Result<Response<T>, Status>;

/// The name is not repeated: it may be the value, given in the wrong place.
fn check_name(name: &str) -> Result<(), Status> {
    let illegal = |_| Status::invalid_argument("a name has 1 to 64 letters, digits, _ and -");
    name.parse::<ToolName>().map(drop).map_err(illegal)
}

fn require_admin(credential: &Credential) -> Result<(), Status> {
    let refusal = || {
        Status::permission_denied(format!(
            "this needs the role admin, and the credential's is {}",
            credential.role()
        ))
    };
    credential.acts_as(Role::Admin).then_some(()).ok_or_else(refusal)
}

impl Secrets {
    pub async fn set(
        &self,
        person: &Credential,
        SetSecretRequest { name, value }: SetSecretRequest,
    ) -> Result<(), Status> {
        let (subject, value) = (own_subject(person)?, value.trim());
        check_name(&name)?;
        if !(1..=MAX_VALUE_BYTES).contains(&value.len()) || value.contains('\0') {
            return Err(Status::invalid_argument(format!(
                "a secret is text of 1 to {MAX_VALUE_BYTES} bytes, with no NUL"
            )));
        }
        let line = self.monitor.reserve_event().await?;
        self.store
            .put(
                &RowKey::new(Some(subject), &name, ""),
                &Value { value: value.into(), updated: now() },
            )
            .await?;
        line.write("secret_set", json!({"name": name, "by": subject})).await;
        Ok(())
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<SecretInfo>, Status> {
        let (owner, mut all) = (digest(own_subject(&caller.credential)?), BTreeMap::new());
        let mut add = |name: &str, target: &str, state: SecretState, details| {
            let info = SecretInfo {
                name: name.into(),
                is_login: !target.is_empty(),
                state: state.into(),
                ..details
            };
            all.entry((name.to_owned(), target.to_owned())).or_insert(info);
        };
        if self.store.database.exists() {
            for (key, value) in self.store.all_of::<Value>(&owner).await? {
                let update_time = value.as_ref().ok().map(|it| timestamp(it.updated));
                add(
                    &key.name,
                    "",
                    value.err().unwrap_or(SecretState::Ready),
                    SecretInfo { update_time, ..SecretInfo::default() },
                );
            }
            for (key, login) in self.store.all_of::<Login>(&owner).await? {
                match login {
                    Ok(login) if login.is_interactive => {
                        let (state, update_time) =
                            (login.state(None, now()), Some(timestamp(login.updated)));
                        let (issuer, scopes) = (login.client.issuer, Vec::from_iter(login.granted));
                        add(
                            &key.name,
                            &key.target,
                            state,
                            SecretInfo { update_time, issuer, scopes, ..SecretInfo::default() },
                        );
                    }
                    Ok(_) => {}
                    Err(state) => add(&key.name, &key.target, state, SecretInfo::default()),
                }
            }
        }
        for needs in self.registry.snapshot().secret_needs(caller) {
            let login = needs.login.iter().filter(|it| it.grant() == Grant::Unspecified);
            let values = needs.names.iter().map(|it| (it, ""));
            for (name, target) in values.chain(login.map(|it| (&it.name, &*it.server_digest))) {
                add(name, target, SecretState::Missing, SecretInfo::default());
            }
        }
        Ok(all.into_values().collect())
    }

    pub async fn remove(
        &self,
        person: &Credential,
        request: RemoveSecretRequest,
    ) -> Result<(), Status> {
        let RemoveSecretRequest { name, is_login, for_listing } = request;
        check_name(&name)?;
        let key = RowKey::new(self.owner(person, for_listing)?, &name, "");
        let logins = if is_login { self.store.named::<Login>(&key).await? } else { Vec::new() };
        let mut was_there = !is_login && self.store.delete::<Value>(&key).await?;
        for (key, _) in &logins {
            was_there |= self.store.delete::<Login>(key).await?;
        }
        let kind = if is_login { "login" } else { "secret" };
        if !was_there {
            return Err(Status::not_found(format!(
                "there is no {kind} of that name; `toolgate secret list` shows yours"
            )));
        }
        let fields =
            json!({"name": name, "by": person.subject(), "for_listing": key.owner.is_empty()});
        self.monitor.unreserved_event().write(&format!("{kind}_removed"), fields).await;
        for Login { client, access_token, refresh_token, .. } in
            logins.into_iter().flat_map(|it| it.1)
        {
            for token in [refresh_token, access_token].iter().filter(|it| !it.is_empty()) {
                if let Err(why) = client.revoke(&self.settings.allow_hosts, token).await {
                    info!("a deleted login at {} was not revoked there: {why}", quote(&name));
                    break;
                }
            }
        }
        Ok(())
    }

    /// A link with which the caller logs in to the server of this name.
    pub async fn link_to(&self, caller: &Caller, name: &str) -> Result<String, Status> {
        let subject = own_subject(&caller.credential)?;
        Ok(self.link(Some(subject), &self.find_server(caller, name).await?, "").await?)
    }

    fn owner<'a>(
        &self,
        person: &'a Credential,
        for_listing: bool,
    ) -> Result<Option<&'a str>, Status> {
        let subject = own_subject(person)?;
        if for_listing { require_admin(person).map(|()| self.lister()) } else { Ok(Some(subject)) }
    }

    /// Among the caller's tools. An admin also finds one that has none yet.
    async fn find_server(&self, caller: &Caller, name: &str) -> Result<LoginNeed, Status> {
        check_name(name)?;
        let snapshot = self.registry.snapshot();
        let mut offered = snapshot.secret_needs(caller).into_iter().flat_map(|it| &it.login);
        let mut found = offered.find(|it| it.name == name).cloned();
        if found.is_none() && caller.credential.acts_as(Role::Admin) {
            let described = self.store.named::<Server>(&RowKey::new(None, name, "")).await?;
            found = described
                .into_iter()
                .flat_map(|it| it.1)
                .max_by_key(|it| it.updated)
                .map(|it| it.described.need());
        }
        match found {
            Some(need) if need.grant() == Grant::Unspecified => Ok(need),
            Some(_) => Err(Status::failed_precondition(
                "nobody logs in to that server: the gateway gets its tokens by itself",
            )),
            None => Err(Status::not_found(format!(
                "none of your tools is of a server {} that takes a login. `toolgate providers` shows an admin whether it waits for `toolgate login {name} --for-listing`, or has another problem. For an API key, use `toolgate secret set`",
                quote(name)
            ))),
        }
    }
}

#[tonic::async_trait]
impl SecretService for Arc<Secrets> {
    async fn set_secret(&self, request: Request<SetSecretRequest>) -> Answer<SetSecretResponse> {
        self.set(&*credential_of(&request)?, request.into_inner()).await?;
        Ok(Response::new(SetSecretResponse {}))
    }

    async fn list_secrets(
        &self,
        request: Request<ListSecretsRequest>,
    ) -> Answer<ListSecretsResponse> {
        Ok(Response::new(ListSecretsResponse { secrets: self.list(&caller_of(&request)?).await? }))
    }

    async fn remove_secret(
        &self,
        request: Request<RemoveSecretRequest>,
    ) -> Answer<RemoveSecretResponse> {
        self.remove(&*credential_of(&request)?, request.into_inner()).await?;
        Ok(Response::new(RemoveSecretResponse {}))
    }

    async fn begin_server_login(
        &self,
        request: Request<BeginServerLoginRequest>,
    ) -> Answer<BeginServerLoginResponse> {
        let (caller, BeginServerLoginRequest { name, for_listing, port }) =
            (caller_of(&request)?, request.get_ref());
        let port = u16::try_from(*port).ok().filter(|&it| it > 0);
        let returns =
            Return::Terminal(port.ok_or(Status::invalid_argument("the port is from 1 to 65535"))?);
        let owner = self.owner(&caller.credential, *for_listing)?;
        let key = RowKey::new(owner, name, &self.find_server(&caller, name).await?.server_digest);
        Ok(Response::new(self.begin_login(caller.subject(), &key, Scopes::new(), returns).await?))
    }

    async fn finish_server_login(
        &self,
        request: Request<FinishServerLoginRequest>,
    ) -> Answer<FinishServerLoginResponse> {
        let person = credential_of(&request)?;
        self.finish_login(request.into_inner(), Proof { credential: Some(&person), cookie: None })
            .await?;
        Ok(Response::new(FinishServerLoginResponse {}))
    }

    async fn reencrypt_secrets(
        &self,
        request: Request<ReencryptSecretsRequest>,
    ) -> Answer<ReencryptSecretsResponse> {
        require_admin(&*credential_of(&request)?)?;
        Ok(Response::new(self.store.reencrypt().await?))
    }
}
