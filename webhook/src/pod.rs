//! The pods that an object would result in.

mod decode;
mod patch;
mod resulting;

use std::{cell::OnceCell, ops::Deref};

use k8s_openapi::{
    api::core::v1::{self, Container, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::Value;

pub use self::{
    decode::{MAX_ITEMS_IN_ALL, count_items, unclear},
    resulting::{OVERRIDES_FIELD, label_overrides, shards, template},
};
use crate::{fingerprint::Fingerprint, violation::step};

/// A pod, read into Kubernetes' own types. Violations name its fields from `spec` or `metadata` on.
#[derive(Debug)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: Box<PodSpec>,
    /// These have a type of their own in `spec`, with the same fields.
    ephemeral_containers: Vec<Container>,
    /// Those of `spec`, each as JSON.
    volumes: Vec<Value>,
    /// What each member runs, worked out only if a violation needs it.
    work: OnceCell<Vec<Fingerprint>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Init,
    Regular,
    Ephemeral,
}

/// A container, and where in the pod it is.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub list: List,
    pub index: usize,
    pub container: &'a Container,
}

pub struct Image<'a> {
    pub field: String,
    pub reference: &'a str,
    /// Absent for an image volume.
    pub member: Option<Member<'a>>,
}

#[derive(Clone, Copy)]
pub struct Volume<'a> {
    typed: &'a v1::Volume,
    pub json: &'a Value,
}

impl Deref for Volume<'_> {
    type Target = v1::Volume;

    fn deref(&self) -> &v1::Volume {
        self.typed
    }
}

impl<'a> Volume<'a> {
    /// The fields that are set among its sources, such as `nfs`. A valid volume has one.
    pub fn types(self) -> impl Iterator<Item = &'a str> {
        let fields = self.json.as_object().into_iter().flatten();
        fields.map(|(field, _)| &**field).filter(|field| *field != "name")
    }
}

impl Pod {
    /// Containers of every kind. Rules reach containers in no other way, so none can miss a kind.
    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        let lists = [
            (List::Init, items(&self.spec.init_containers)),
            (List::Regular, &self.spec.containers),
            (List::Ephemeral, &self.ephemeral_containers),
        ];
        lists.into_iter().flat_map(|(list, containers)| {
            let member = move |(index, container)| Member { list, index, container };
            containers.iter().enumerate().map(member)
        })
    }

    /// What these containers run. An older violation is tolerated for the work that it serves now,
    /// and is a new one for any other.
    pub fn work(&self, concerned: impl Fn(Member) -> bool) -> Fingerprint {
        let of = |member: Member| {
            Fingerprint::of(Container { security_context: None, ..member.container.clone() })
        };
        let all = self.work.get_or_init(|| self.members().map(of).collect());
        let chosen = self.members().zip(all).filter(|(member, _)| concerned(*member));
        Fingerprint::of(chosen.map(|(_, work)| work).collect::<Vec<_>>())
    }

    /// A volume, and the work of the containers that use it.
    pub fn use_of(&self, volume: Volume) -> Fingerprint {
        Fingerprint::of((volume.json, self.work(|member| member.uses(volume))))
    }

    pub fn volumes(&self) -> impl Iterator<Item = Volume<'_>> {
        items(&self.spec.volumes)
            .iter()
            .zip(&self.volumes)
            .map(|(typed, json)| Volume { typed, json })
    }

    /// Each image that the pod would pull.
    pub fn images(&self) -> impl Iterator<Item = Image<'_>> {
        let of_containers = self.members().map(|member| Image {
            field: member.field("image"),
            reference: member.container.image.as_deref().unwrap_or_default(),
            member: Some(member),
        });
        let of_volumes = self.volumes().filter_map(|volume| {
            let source = volume.typed.image.as_ref()?;
            Some(Image {
                field: volume_field(volume, "image.reference"),
                reference: source.reference.as_deref().unwrap_or_default(),
                member: None,
            })
        });
        of_containers.chain(of_volumes)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }
}

impl<'a> Member<'a> {
    /// By name and not by position, which an update may change.
    pub fn field(&self, rest: &str) -> String {
        let list = match self.list {
            List::Init => "initContainers",
            List::Regular => "containers",
            List::Ephemeral => "ephemeralContainers",
        };
        let dot = if rest.is_empty() { "" } else { "." };
        format!("spec.{list}[{}]{dot}{rest}", step(&self.container.name))
    }

    pub fn uses(&self, volume: Volume) -> bool {
        self.volume_names().any(|name| name == volume.name)
    }

    /// The names of the volumes that the container uses.
    pub fn volume_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mounts = items(&self.container.volume_mounts).iter().map(|mount| &*mount.name);
        let devices = items(&self.container.volume_devices).iter().map(|device| &*device.name);
        let files = items(&self.container.env).iter().filter_map(|variable| {
            Some(&*variable.value_from.as_ref()?.file_key_ref.as_ref()?.volume_name)
        });
        mounts.chain(devices).chain(files)
    }
}

pub fn volume_field(volume: Volume, rest: &str) -> String {
    format!("spec.volumes[{}].{rest}", step(&volume.name))
}

/// To Kubernetes, an absent list is an empty one.
pub fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// To Kubernetes, an empty string is an absent one.
pub fn text(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}
