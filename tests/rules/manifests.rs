//! Rules inside Kubernetes manifests, and files that are not rules at all.

use super::load_all;

const MANIFEST: &str = include_str!("../fuzz/seeds/rules/manifest.yaml");
const LIST: &str = include_str!("../fuzz/seeds/rules/manifest-list.json");

#[test]
fn rules_are_found_in_config_maps_and_other_things_are_skipped() {
    for (text, domains, line) in [
        (MANIFEST, &["edge", "second"][..], 20),
        (&MANIFEST.replace('\n', "\r\n"), &["edge", "second"], 20),
        (LIST, &["edge"], 6),
    ] {
        let rules = load_all(&[text, "{apiVersion: v1, kind: Pod}"]).unwrap();
        let found: Vec<_> = rules.domains().iter().map(|domain| &*domain.name).collect();
        assert_eq!((&found[..], rules.rules()[0].origin.line), (domains, Some(line)));
        assert!(rules.warnings().is_empty(), "{}", rules.warnings());
    }
}

#[test]
fn errors_stand_at_the_manifests_own_lines() {
    for (text, place, cause) in [
        (MANIFEST.replace("secret:", "sekret:"), "1.yaml:21:9", "unknown field"),
        (MANIFEST.replace("descriptors:", "descriptor:"), "1.yaml:19:5", "did you mean"),
        (MANIFEST.replace("secret: false", "secret: a: b"), "1.yaml:21:18", "invalid YAML"),
        (LIST.replace("5 rps", "5"), "1.yaml:6:", "COUNT/PERIOD"),
    ] {
        let report = load_all(&[&text]).unwrap_err();
        let first = &report.shown[0];
        assert!(first.location.to_string().starts_with(place), "{report}");
        assert!(report.errors == 1 && first.message.contains(cause), "{report}");
    }
}

#[test]
fn a_file_that_holds_no_rules_is_told_what_it_is_in_one_line() {
    for (text, cause) in [
        ("apiVersion: v1\nkind: ConfigMap\ndata: {a: b}", "no ConfigMap in this manifest"),
        ("replicaCount: 2\nimage: {tag: v1}\ndomain: example.com\na: 1", "Helm values"),
        ("ratelimit:\n  config:\n    domain: d\n    descriptors: []", "Helm values"),
        ("domain: {{ .Values.domain }}\ndescriptors: []", "a template"),
        ("{{- if .Values.on }}\nkind: ConfigMap\n{{- end }}", "a template"),
        (
            "kind: ConfigMap\ndata:\n  a: |\n    domain: d\n    descriptors:\n    {{- toYaml .x }}",
            "a template",
        ),
        (
            "- {namespace: a, max_value: 5, seconds: 60}\n- {namespace: b, max_value: 1}",
            "Limitador",
        ),
        ("admin: {}\nnode: {}\nstatic_resources: {}", "not a rule file"),
    ] {
        let report = load_all(&[text]).unwrap_err();
        assert!(report.errors == 1 && report.shown[0].message.contains(cause), "{text}\n{report}");
    }
}
