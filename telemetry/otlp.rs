//! Exports spans over OTLP, as the standard variables say.

use std::{env, fs, thread, time::Duration};

use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{
    Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use opentelemetry_sdk::{
    Resource,
    resource::EnvResourceDetector,
    trace::{Sampler, SdkTracerProvider},
};
use tracing::{Level, Subscriber, subscriber::NoSubscriber};
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};

use super::{sampling::SampledIdGenerator, spans::EXPORT_TARGET};
use crate::common::text::{tidy_pem, with_causes};

const DEFAULT_EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct OtlpExporter(SdkTracerProvider);

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|it| !it.trim().is_empty())
}

/// The one for traces outranks the one for all signals.
fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// The standard reads a choice in any case.
fn choice(value: Option<String>) -> Option<String> {
    value.map(|it| it.trim().to_ascii_lowercase())
}

fn sampler() -> Sampler {
    let name = choice(variable("OTEL_TRACES_SAMPLER")).unwrap_or("parentbased_always_on".into());
    let root = match name.trim_start_matches("parentbased_") {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => {
            let ratio =
                variable("OTEL_TRACES_SAMPLER_ARG").unwrap_or("1".into()).trim().parse().ok();
            Sampler::TraceIdRatioBased(ratio.filter(|it| (0.0..=1.0).contains(it)).unwrap_or_else(
                || {
                    tracing::warn!(
                        "OTEL_TRACES_SAMPLER_ARG is ignored: it is not a number from 0 to 1"
                    );
                    1.0
                },
            ))
        }
        _ => {
            tracing::warn!("OTEL_TRACES_SAMPLER is ignored: there is no sampler {name:?} here");
            return Sampler::ParentBased(Box::new(Sampler::AlwaysOn));
        }
    };
    if name.starts_with("parentbased_") { Sampler::ParentBased(Box::new(root)) } else { root }
}

/// The PEM files that the variables name.
struct Certificates {
    /// In place of the system's.
    roots: Option<Vec<u8>>,
    /// Our certificate, and its key.
    own: Option<(Vec<u8>, Vec<u8>)>,
}

impl Certificates {
    fn read() -> Result<Self, String> {
        let read = |name| {
            let read = |path| {
                let bytes = fs::read(&path).map_err(|why| format!("cannot read {path}: {why}"))?;
                let text = Some(tidy_pem(&bytes)).filter(|it| it.contains("-----BEGIN"));
                text.map(String::into_bytes).ok_or(format!("{path} is not in PEM form"))
            };
            exporter_variable(name).map(read).transpose()
        };
        let own = match (read("CLIENT_CERTIFICATE")?, read("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("a client certificate and its key must be given together".into()),
        };
        Ok(Self { roots: read("CERTIFICATE")?, own })
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let config = match self.roots {
            Some(roots) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(roots)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        self.own.into_iter().fold(config, |it, (certificate, key)| {
            it.identity(Identity::from_pem(certificate, key))
        })
    }

    fn for_http(self) -> reqwest::Result<reqwest::blocking::Client> {
        let millis = exporter_variable("TIMEOUT").and_then(|it| it.trim().parse().ok());
        let timeout = millis.map_or(DEFAULT_EXPORT_TIMEOUT, Duration::from_millis);
        let mut client = reqwest::blocking::Client::builder().timeout(timeout);
        if let Some(roots) = self.roots {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&roots)?);
        }
        if let Some((certificate, key)) = self.own {
            client =
                client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
        }
        client.build()
    }
}

fn exporter(endpoint: Option<String>) -> Result<SpanExporter, String> {
    let (builder, certificates) = (SpanExporter::builder(), Certificates::read()?);
    let protocol = match choice(exporter_variable("PROTOCOL")).as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some("grpc") => {
            let mut grpc = builder.with_tonic().with_protocol(Protocol::Grpc);
            if endpoint.is_some_and(|it| it.starts_with("https")) {
                grpc = grpc.with_tls_config(certificates.for_grpc());
            }
            return grpc.build().map_err(|it| with_causes(&it));
        }
        Some(other) => {
            return Err(format!("the protocol {other:?} is not grpc, http/protobuf or http/json"));
        }
    };
    // A blocking client cannot be made on a thread of the runtime.
    let client = thread::spawn(|| certificates.for_http())
        .join()
        .map_err(|_| "its client cannot be made")?;
    let http = builder
        .with_http()
        .with_protocol(protocol)
        .with_http_client(client.map_err(|it| with_causes(&it))?);
    http.build().map_err(|it| with_causes(&it))
}

impl OtlpExporter {
    /// None unless they name an endpoint, or ask for OTLP.
    pub(super) fn from_variables(service: &str) -> Result<Option<Self>, String> {
        let endpoint = exporter_variable("ENDPOINT");
        let is_wanted = choice(variable("OTEL_TRACES_EXPORTER"))
            .map_or(endpoint.is_some(), |it| it.contains("otlp"));
        if !is_wanted || choice(variable("OTEL_SDK_DISABLED")).is_some_and(|it| it == "true") {
            return Ok(None);
        }
        let (exporter, sampler) = (exporter(endpoint)?, sampler());
        let defaults = [
            KeyValue::new("service.name", service.to_owned()),
            KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
        ];
        // Each outranks those before it.
        let resource = Resource::builder()
            .with_attributes(defaults)
            .with_detector(Box::new(EnvResourceDetector::new()))
            .with_attributes(
                variable("OTEL_SERVICE_NAME").map(|it| KeyValue::new("service.name", it)),
            );
        // It would warn of a sampler's name in capitals, which we have read.
        let provider =
            tracing::subscriber::with_default(NoSubscriber::new(), SdkTracerProvider::builder)
                .with_sampler(sampler.clone())
                .with_resource(resource.build())
                .with_id_generator(SampledIdGenerator::install(sampler));
        Ok(Some(Self(provider.with_batch_exporter(exporter).build())))
    }

    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("toolgate"));
        let bare = layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        bare.with_filter(Targets::new().with_target(EXPORT_TARGET, Level::INFO))
    }

    pub(super) async fn finish(self) {
        let _ =
            tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}
