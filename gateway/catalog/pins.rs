//! The tools that an operator has pinned.
//!
//! Their offers stay ordinary ones. A pin only keeps other definitions out, and stands in the
//! listing whether or not anyone serves it. That is why pins can change while the gateway runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sha2::{Digest as _, Sha256};

use super::{Definition, Offer, RegistrationError};
use crate::{
    gateway::config::Family,
    proto::{Scope, ToolName, codes, pinned, v1},
};

#[derive(Debug, Clone, Default)]
pub(in crate::gateway) struct Pins {
    by_scope: BTreeMap<Scope, BTreeMap<ToolName, Arc<Definition>>>,
}

impl Pins {
    pub fn check_name(name: &str) -> Result<ToolName, String> {
        if let Some(family) = Family::ALL.iter().find(|it| it.tools().contains(&name)) {
            return Err(format!("its absence means that the {family} family is off or down"));
        }
        Err(match name {
            "read_image" => "its absence means that there is no image store",
            _ if name.eq_ignore_ascii_case("compact") => "no tool has that name",
            _ if pinned::ALL.iter().any(|it| it.name == name) => "the gateway pins it already",
            _ => return name.parse().map_err(|error| format!("{error}")),
        }
        .into())
    }

    pub fn insert(
        &mut self,
        scope: Scope,
        tool: v1::Tool,
    ) -> Result<Option<Arc<Definition>>, String> {
        let name = Self::check_name(&tool.name)?;
        if self.is_in_other_scope(&scope, &name) {
            return Err("a name is for everyone or for single workspaces, not both".into());
        }
        let definition = Arc::new(Definition::repair(name.clone(), tool));
        Ok(self.by_scope.entry(scope).or_default().insert(name, definition))
    }

    pub fn remove(&mut self, scope: &Scope, name: &str) -> bool {
        self.by_scope.get_mut(scope).is_some_and(|pins| pins.remove(name).is_some())
    }

    pub fn get(&self, scope: &Scope, name: &str) -> Option<&Arc<Definition>> {
        self.by_scope.get(scope)?.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Scope, &Definition)> {
        self.by_scope.iter().flat_map(|(scope, pins)| pins.values().map(move |it| (scope, &**it)))
    }

    pub(super) fn of(&self, scope: &Scope) -> impl Iterator<Item = &Arc<Definition>> + use<'_> {
        self.by_scope.get(scope).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn scopes(&self) -> BTreeSet<&Scope> {
        self.by_scope.keys().collect()
    }

    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        self.all().for_each(|(scope, it)| hash.update(format!("{scope} {} ", it.listing_digest())));
        hex::encode(&hash.finalize()[..16])
    }

    /// Whether this is a pinned name with another definition.
    pub fn is_drift(&self, scope: &Scope, offered: &Definition) -> bool {
        self.get(scope, offered.name.as_str()).is_some_and(|pin| pin.digest() != offered.digest())
    }

    pub(super) fn rejection(&self, scope: &Scope, offers: &[Offer]) -> Option<RegistrationError> {
        let drifted = Offer::names_where(offers, |it| self.is_drift(scope, it)).map(|tools| {
            RegistrationError::about(codes::SCHEMA_CONFLICT, tools, |tools| {
                format!(
                    "These tools are pinned with another definition: {tools}. `toolgate pin \
                     --check` shows the difference, and `toolgate pin TOOL` accepts it."
                )
            })
        });
        drifted.or_else(|| {
            let tools = Offer::names_where(offers, |it| self.is_in_other_scope(scope, &it.name))?;
            Some(RegistrationError::other_scope(scope, tools))
        })
    }

    fn is_in_other_scope(&self, scope: &Scope, name: &ToolName) -> bool {
        let is_other = |theirs: &Scope| (*theirs == Scope::Everyone) != (*scope == Scope::Everyone);
        self.by_scope.iter().any(|(theirs, pins)| is_other(theirs) && pins.contains_key(name))
    }
}
