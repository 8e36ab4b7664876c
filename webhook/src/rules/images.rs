//! `images`: images come from the tenant's `registries`.
//!
//! Restricts each container's `image`, and `volumes[*].image.reference`. The images of the server's
//! own containers are the operator's choice, and exempt.

use crate::{
    Rule, Violation,
    case::Case,
    pod::{Pod, volume_field},
    violation::quoted,
};

pub fn check(pod: &Pod, case: &Case) -> Vec<Violation> {
    let registries = &case.policy.registries;
    let violation = |field, image: &str| {
        let message = format!("{} is not allowed; use an image from {registries}", quoted(image));
        Violation::new(Rule::Images, field, message).because_of(image)
    };
    let mut found = Vec::new();
    for member in pod.members().filter(|member| case.helper(*member).is_none()) {
        let image = member.container.image.as_deref().unwrap_or_default();
        if !registries.allow(image) {
            found.push(violation(member.field("image"), image));
        }
    }
    for volume in pod.volumes() {
        let image = volume.image.as_ref().map(|it| it.reference.as_deref().unwrap_or_default());
        if let Some(image) = image.filter(|image| !registries.allow(image)) {
            found.push(violation(volume_field(volume, "image.reference"), image));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn every_image_of_a_pod_counts() {
        let world = World::with("registries = ['docker.io/library']");
        for (image, expected) in [("python", &[][..]), ("docker.io/library-x/y", &["[images]"])] {
            let containers = json!([{ "name": "x", "image": image }]);
            for spec in [
                json!({ "containers": containers }),
                json!({ "initContainers": containers }),
                json!({ "ephemeralContainers": containers }),
                json!({ "volumes": [{ "name": "v", "image": { "reference": image } }] }),
            ] {
                world.expect(create("ns-a", pod(spec.clone())), expected);
                world.expect(create("ns-b", pod(spec)), &[]);
            }
        }
    }
}
