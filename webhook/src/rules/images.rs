//! `images`: images come from the tenant's `registries`.
//!
//! Restricts each container's `image`, and `volumes[*].image.reference`. The images of the server's
//! own containers are the operator's choice, and exempt.

use sandgate_tenancy::Policy;

use crate::{Rule, Violation, input::RuleInput, pod::Pod, violation::quoted};

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let callers =
        pod.images().filter(|image| image.member.and_then(|member| input.helper(member)).is_none());
    callers.filter_map(|image| registry(image.field, image.reference, input.policy)).collect()
}

pub fn registry(
    field: String,
    image: &str,
    Policy { registries, .. }: &Policy,
) -> Option<Violation> {
    (!registries.allow(image)).then(|| {
        let message = format!("{} is not allowed; use an image from {registries}", quoted(image));
        Violation::new(Rule::Images, field, message).because_of(image)
    })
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
