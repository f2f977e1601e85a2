//! The Helm chart.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_enforces_the_shipped_rules, put, relocated, tool};
use crate::support::{Tollbar, Valkey, http, repo_file, run, stdout_of};

const CHART: &str = "deploy/helm/tollbar";

/// The least that an install must give.
const REQUIRED: [&str; 4] =
    ["--set", "image=tollbar:test", "--set-file", "rules=deploy/envoy/rules.yaml"];

const EVERY_OPTION: &str = "replicaCount=3,service.headless=true,listenHost=[::],\
    store.url=rediss://valkey:6379,store.user=app,store.passwordSecret=store,store.caSecret=store-ca,\
    tls.secret=grpc,tls.verifyClients=true,admin.tokenSecret=admin,\
    serviceMonitor.enabled=true,serviceMonitor.labels.release=monitoring,\
    extraArgs[0]=--shadow,extraEnv[0].name=TOLLBAR_LOG_LEVEL,extraEnv[0].value=debug,\
    podLabels.team=edge,podAnnotations.note=text,priorityClassName=high,nodeSelector.pool=edge,\
    tolerations[0].operator=Exists,imagePullSecrets[0].name=pull";

fn template(values: &str) -> Command {
    let mut helm = tool("helm", &["template", "edge", CHART]);
    helm.args(REQUIRED).args(["--set", values]);
    helm
}

struct Release(Vec<Value>);

impl Release {
    #[track_caller]
    fn render(values: &str) -> Self {
        let manifests = stdout_of(&mut template(values));
        Self(serde_saphyr::from_multiple(&manifests).unwrap())
    }

    fn find(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind)
    }

    fn pod(&self) -> &Value {
        &self.find("Deployment").unwrap()["spec"]["template"]
    }

    fn container(&self) -> &Value {
        &self.pod()["spec"]["containers"][0]
    }

    fn args(&self) -> Vec<String> {
        serde_json::from_value(self.container()["args"].clone()).unwrap()
    }

    /// Starts the pod's command, with its volumes under `root`. `secrets` has each one's files.
    fn start(&self, root: &Path, secrets: &Value) -> Tollbar {
        let config_map = self.find("ConfigMap").unwrap();
        let volumes = self.pod()["spec"]["volumes"].as_array().unwrap();
        for mount in self.container()["volumeMounts"].as_array().unwrap() {
            let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            let files = match volume["secret"]["secretName"].as_str() {
                Some(name) => &secrets[name],
                None => {
                    assert_eq!(volume["configMap"]["name"], config_map["metadata"]["name"]);
                    &config_map["data"]
                }
            };
            for (name, text) in files.as_object().unwrap() {
                let path = format!("{}/{name}", mount["mountPath"].as_str().unwrap());
                put(root, &path, text.as_str().unwrap());
            }
        }
        Tollbar::builder().args(self.args().iter().map(|arg| relocated(arg, root))).start()
    }

    fn assert_probes_pass(&self, tollbar: &Tollbar) {
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let get = &self.container()[probe]["httpGet"];
            let address = tollbar.address(get["port"].as_str().unwrap());
            let url = format!("http://{address}{}", get["path"].as_str().unwrap());
            assert_eq!(http::get(&url).status, 200, "{probe}");
        }
    }
}

#[test]
#[ignore = "needs helm and kubernetes-validate"]
fn renders_valid_kubernetes_objects() {
    stdout_of(tool("helm", &["lint", "--strict", CHART]).args(REQUIRED));

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("manifests.yaml");
    for (values, built_in_objects) in [("", 3), (EVERY_OPTION, 4)] {
        fs::write(&path, stdout_of(&mut template(values))).unwrap();
        let report = stdout_of(tool("kubernetes-validate", &["--strict"]).arg(&path));
        assert_eq!(report.matches("passed for resource").count(), built_in_objects, "{report}");
    }
}

#[test]
#[ignore = "needs helm"]
fn refuses_values_that_would_mislead() {
    let cases = [
        ("replicaCount=2", "divideLimits"),
        ("image=", "set image"),
        ("rulesConfigMap=mine", "either rules"),
        ("store.url=redis://app:secret@valkey", "store.passwordSecret"),
        ("store.url=memory", "url"),
        ("tls.verifyClients=true", "tls.secret"),
        ("replicas=2", "replicas"),
    ];
    for (values, advice) in cases {
        let helm = run(&mut template(values));
        assert!(!helm.status.success() && helm.stderr.contains(advice), "{values}: {helm:?}");
    }
}

#[test]
#[ignore = "needs helm"]
fn several_replicas_know_their_share_and_get_a_disruption_budget() {
    for sharing in ["divideLimits=true", "store.url=redis://valkey"] {
        let release = Release::render(&format!("replicaCount=3,{sharing}"));
        assert!(release.args().contains(&"--replicas=3".into()), "{sharing}");
        assert!(release.find("PodDisruptionBudget").is_some(), "{sharing}");
    }
    assert!(Release::render("").find("PodDisruptionBudget").is_none());
}

#[test]
#[ignore = "needs helm"]
fn selectors_and_port_names_find_their_targets() {
    let release = Release::render(EVERY_OPTION);
    let [service, monitor, budget] = ["Service", "ServiceMonitor", "PodDisruptionBudget"]
        .map(|kind| release.find(kind).unwrap());

    for (selector, target) in [
        (&service["spec"]["selector"], release.pod()),
        (&budget["spec"]["selector"]["matchLabels"], release.pod()),
        (&monitor["spec"]["selector"]["matchLabels"], service),
    ] {
        for (label, value) in selector.as_object().unwrap() {
            assert_eq!(&target["metadata"]["labels"][label], value);
        }
    }

    let has_port = |owner: &Value, name: &Value| {
        owner["ports"].as_array().unwrap().iter().any(|port| port["name"] == *name)
    };
    assert!(has_port(&service["spec"], &monitor["spec"]["endpoints"][0]["port"]));
    for port in service["spec"]["ports"].as_array().unwrap() {
        assert!(has_port(release.container(), &port["targetPort"]), "{port}");
    }
}

#[test]
#[ignore = "needs helm"]
fn every_flag_that_it_passes_exists() {
    let help = stdout_of(Tollbar::command().args(["serve", "--help"]));
    for arg in Release::render(EVERY_OPTION).args() {
        let flag = arg.split('=').next().unwrap();
        assert!(help.split_whitespace().any(|word| word == flag), "{flag}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_default_pod_serves() {
    let (release, root) = (Release::render(""), TempDir::new().unwrap());
    let rules = &release.find("ConfigMap").unwrap()["data"]["rules.yaml"];
    assert_eq!(*rules, repo_file("deploy/envoy/rules.yaml"));

    let tollbar = release.start(root.path(), &Value::Null);
    release.assert_probes_pass(&tollbar);
    assert_enforces_the_shipped_rules(&tollbar);
}

#[test]
#[ignore = "needs helm and valkey"]
fn a_pod_reads_its_secrets() {
    let valkey = Valkey::start_with(&["--requirepass", "sesame"]);
    let release = Release::render(&format!(
        "replicaCount=2,store.url={},store.passwordSecret=store,admin.tokenSecret=admin",
        valkey.url()
    ));
    let secrets = json!({ "store": { "password": "sesame" }, "admin": { "token": "operator" } });
    let root = TempDir::new().unwrap();

    let tollbar = release.start(root.path(), &secrets);
    release.assert_probes_pass(&tollbar);
    assert_enforces_the_shipped_rules(&tollbar);
    assert_ne!(valkey.cli(&["-a", "sesame", "dbsize"]), "0");
}
