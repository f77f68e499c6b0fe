//! Puts a call's progress, log messages and questions to the person at the terminal.

use std::io::{self, IsTerminal};

use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, task::spawn_blocking};
use toolgate::{
    client::CallHandler,
    proto::v1::{Capabilities, Log, LogLevel, Progress, Question},
};

use crate::output::escape_controls;

pub struct Terminal {
    log_level: LogLevel,
    /// One question at a time.
    turn: std::sync::Arc<Mutex<()>>,
}

impl Terminal {
    pub fn new(log_level: Option<LogLevel>) -> Self {
        Self { log_level: log_level.unwrap_or_default(), turn: Default::default() }
    }
}

impl CallHandler for Terminal {
    fn capabilities(&self) -> Capabilities {
        let has_person = io::stdin().is_terminal() && io::stderr().is_terminal();
        Capabilities { form: has_person, url: has_person, ..Capabilities::default() }
    }

    fn log_level(&self) -> LogLevel {
        self.log_level
    }

    fn progress(&self, Progress { done, total, message }: Progress) {
        if io::stderr().is_terminal() {
            let total = total.map(|total| format!("/{total}")).unwrap_or_default();
            eprintln!("[{done}{total}] {}", escape_controls(&message));
        }
    }

    fn log(&self, log: Log) {
        let text = serde_json::from_str::<String>(&log.data_json)
            .unwrap_or_else(|_| log.data_json.clone());
        eprintln!("{}: {}", log.level().word(), escape_controls(&text));
    }

    async fn answer(&self, question: Question) -> Result<Value, String> {
        let params: Value =
            serde_json::from_str(&question.params_json).map_err(|it| it.to_string())?;
        let turn = self.turn.clone().lock_owned().await;
        let asking = spawn_blocking(move || {
            let _turn = turn;
            elicit(&params).unwrap_or(json!({"action": "cancel"}))
        });
        asking.await.map_err(|it| it.to_string())
    }
}

/// None at the end of input.
fn elicit(params: &Value) -> Option<Value> {
    eprintln!("The tool asks: {}", escape_controls(params["message"].as_str().unwrap_or_default()));
    let mut answer = json!({"action": "accept"});
    let confirmation = if params["mode"] == "url" {
        eprintln!("  {}", escape_controls(params["url"].as_str().unwrap_or_default()));
        "Have you opened this link? [y/n]"
    } else {
        if params["requestedSchema"]["properties"].as_object().is_some_and(|it| !it.is_empty()) {
            eprintln!("Enter takes a field's default or skips it. Ctrl-D cancels.");
        }
        answer["content"] = fill_in(&params["requestedSchema"])?.into();
        "Accept? [y/n]"
    };
    let is_accepted = loop {
        if let Some(choice) = read_yes_or_no(&read_line(confirmation)?) {
            break choice;
        }
    };
    Some(if is_accepted { answer } else { json!({"action": "decline"}) })
}

fn fill_in(schema: &Value) -> Option<Map<String, Value>> {
    let mut content = Map::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        let value = loop {
            let typed = read_line(&label(name, field, is_required))?;
            match (typed.is_empty(), field.get("default")) {
                (true, Some(default)) => break Some(default.clone()),
                (true, None) if !is_required => break None,
                (true, None) => eprintln!("This one is required."),
                (false, _) => match read_value(&typed, field).map(|it| (fault(&it, field), it)) {
                    Some((None, value)) => break Some(value),
                    Some((Some(fault), _)) => {
                        eprintln!("That does not fit: {}.", escape_controls(&fault))
                    }
                    None => eprintln!("That does not fit what is in the brackets."),
                },
            }
        };
        content.extend(value.map(|it| (name.clone(), it)));
    }
    Some(content)
}

fn label(name: &str, field: &Value, is_required: bool) -> String {
    let shown = |(value, title): (&str, Option<&str>)| {
        title.map_or(value.into(), |it| format!("{value} = {it}"))
    };
    let kind = match (
        field["type"].as_str().unwrap_or("text"),
        Vec::from_iter(choices(field.get("items").unwrap_or(field)).into_iter().map(shown))
            .join(", "),
    ) {
        ("boolean", _) => "y or n".into(),
        ("array", choices) => format!("with commas, any of {choices}"),
        (kind, choices) if choices.is_empty() => kind.into(),
        (_, choices) => format!("one of {choices}"),
    };
    let rest = match field.get("default") {
        Some(default) => format!("; default {default}"),
        None => (if is_required { "" } else { "; optional" }).into(),
    };
    let bounds = ["format", "minimum", "maximum"]
        .map(|key| field.get(key).map(|it| format!("; {key} {it}")));
    let bounds = String::from_iter(bounds.into_iter().flatten());
    let about = field["description"].as_str().map(|it| format!(" - {it}")).unwrap_or_default();
    format!("  {}{about} ({kind}{bounds}{rest}):", field["title"].as_str().unwrap_or(name))
}

/// Each value, with its title.
fn choices(field: &Value) -> Vec<(&str, Option<&str>)> {
    let listed =
        ["enum", "oneOf", "anyOf"].iter().filter_map(|key| field[key].as_array()).flatten();
    let titled = listed.enumerate().filter_map(|(at, it)| {
        Some((
            it.as_str().or(it["const"].as_str())?,
            it["title"].as_str().or(field["enumNames"][at].as_str()),
        ))
    });
    titled.collect()
}

/// The server would refuse the whole form for it.
fn fault(value: &Value, field: &Value) -> Option<String> {
    let validator = jsonschema::options().should_validate_formats(true).build(field).ok()?;
    validator.validate(value).err().map(|it| it.to_string())
}

fn read_value(typed: &str, field: &Value) -> Option<Value> {
    match field["type"].as_str() {
        Some("boolean") => read_yes_or_no(typed).map(Value::from),
        Some("integer") => typed.parse::<i64>().ok().map(Value::from),
        Some("number") => typed.parse().ok().map(Value::Number),
        Some("array") => {
            typed.split(',').map(|it| read_value(it.trim(), &field["items"])).collect()
        }
        _ => {
            let titled = choices(field).into_iter().find(|it| it.1 == Some(typed));
            Some(titled.map_or(typed, |it| it.0).into())
        }
    }
}

fn read_yes_or_no(typed: &str) -> Option<bool> {
    match &*typed.to_lowercase() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}

fn read_line(prompt: &str) -> Option<String> {
    eprint!("{} ", escape_controls(prompt));
    let line = io::stdin().lines().next().and_then(Result::ok);
    if line.is_none() {
        eprintln!();
    }
    Some(line?.trim().into())
}
