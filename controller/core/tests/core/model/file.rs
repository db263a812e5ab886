//! The fleet file of one group, and what people do to it.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
};

use nodeprep_core::fleet::Fleet;
use nodeprep_manifest::{
    LiveSection, Manifest,
    keys::{Algorithm, PublicKey, SigningKey},
};

use crate::account;

pub const GROUP: &str = "web";
const MOTD: &str = "/etc/motd";
/// No base has these live.
const PACKAGES: [&str; 3] = ["kernel", "kernel-core", "containerd"];
pub const MODULE: &str = "sctp";

/// A sequence has at most two edits in each of seven turns.
static KEYS: LazyLock<Vec<SigningKey>> = LazyLock::new(|| {
    let generate = |_| SigningKey::generate(Algorithm::Ed25519).unwrap();
    (0..16).map(generate).collect()
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    Managed,
    SelfManaged,
    /// Somebody launches nodes from the template's default version.
    Template,
    Karpenter,
}

impl Launcher {
    pub const ALL: [Self; 4] = [
        Self::Managed,
        Self::SelfManaged,
        Self::Template,
        Self::Karpenter,
    ];

    /// Whether `apply` proves new user data, and replaces the nodes.
    pub fn is_rolled(self) -> bool {
        match self {
            Self::Managed | Self::SelfManaged => true,
            Self::Template | Self::Karpenter => false,
        }
    }
}

/// The text of the one live file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    A,
    B,
    C,
    D,
    E,
    /// The agent goes back from it.
    Refused,
    /// The node takes it, and then leaves the cluster.
    Fatal,
    /// The node takes it, and is then not Ready.
    Crippling,
    /// Only the judge sees that it is wrong.
    Subtle,
}

impl Content {
    pub const GOOD: [Self; 5] = [Self::A, Self::B, Self::C, Self::D, Self::E];
    pub const BAD: [Self; 4] = [Self::Refused, Self::Fatal, Self::Crippling, Self::Subtle];

    pub fn of(manifest: &Manifest) -> Self {
        let file = serde_json::json!(manifest.files[MOTD]);
        let mut all = Self::GOOD.into_iter().chain(Self::BAD);
        all.find(|it| file["source"]["text"] == format!("{it:?}"))
            .unwrap()
    }

    pub fn is_good(self) -> bool {
        Self::GOOD.contains(&self)
    }
}

/// An entry of a section that only newer bases have live.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fix {
    Nothing,
    /// A node that uses [`MODULE`] stays exposed.
    Block,
    Package,
    PackageFile,
    Service,
    Image,
    Watch,
}

impl Fix {
    pub const ALL: [Self; 7] = [
        Self::Nothing,
        Self::Block,
        Self::Package,
        Self::PackageFile,
        Self::Service,
        Self::Image,
        Self::Watch,
    ];

    fn toml(self) -> String {
        let download = format!(
            "{{ url = 'https://a.example/a.rpm', sha256 = '{}' }}",
            "1".repeat(64)
        );
        match self {
            // The file's one list has the package.
            Self::Nothing | Self::Package => String::new(),
            Self::Block => format!("node.modules.{MODULE}.blocked = true\n"),
            Self::PackageFile => format!(
                "node.package_files.sensor = {{ x86_64 = {download}, aarch64 = {download} }}\n"
            ),
            Self::Service => "node.services = ['chronyd']\n".into(),
            Self::Image => "node.images.'docker.io/library/redis:8' = {}\n".into(),
            Self::Watch => "node.watch.every = '5m'\n".into(),
        }
    }

    pub fn of(manifest: &Manifest) -> Self {
        let is_there = |fix: &Self| match fix {
            Self::Nothing => false,
            Self::Block => manifest.modules.contains_key(MODULE),
            Self::Package => manifest.packages.iter().any(|it| it == "jq"),
            Self::PackageFile => !manifest.package_files.is_empty(),
            Self::Service => !manifest.services.is_empty(),
            Self::Image => !manifest.images.is_empty(),
            Self::Watch => manifest.watch.every_seconds == Some(300),
        };
        let found: Vec<Self> = Self::ALL.into_iter().filter(is_there).collect();
        assert!(found.len() <= 1, "no file has had {found:?} together");
        found.first().copied().unwrap_or(Self::Nothing)
    }
}

/// The file's one script.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Script {
    pub text: u8,
    pub is_live: bool,
}

impl Script {
    pub fn of(manifest: &Manifest) -> Option<Self> {
        let script = manifest.scripts.first()?;
        let text = script.run.trim().strip_prefix("echo ").unwrap();
        Some(Self {
            text: text.parse().unwrap(),
            is_live: script.live,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Edit {
    Content(Content),
    Fix(Fix),
    Script(Option<Script>),
    /// To a release whose bases have the newer sections live.
    Upgrade,
    /// Needs a new base.
    Package(usize),
    /// Needs new nodes, but no new base.
    Tag,
    Image,
    /// Needs new nodes for some launchers only.
    Label,
    /// Back to the settings before the last edit.
    Revert,
    /// The next step of a rotation: trust a new key, sign with it, and drop the old one.
    RotateKey {
        retires: bool,
    },
    LoseKey,
}

/// All of the file but its keys and its owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub content: Content,
    pub fix: Fix,
    pub script: Option<Script>,
    pub package: usize,
    pub has_tag: bool,
    pub has_other_image: bool,
    pub has_label: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Keys {
    pub signer: usize,
    pub trust: Vec<usize>,
    pub retired: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct File {
    pub launcher: Launcher,
    pub is_live: bool,
    /// If not, it gives the manifests that the release before the newer sections did.
    pub is_upgraded: bool,
    /// Whether Karpenter's image is in `raw`, which leaves the group without a canary.
    pub has_raw_image: bool,
    pub owner: &'static str,
    pub settings: Settings,
    before: Settings,
    pub keys: Keys,
}

impl File {
    pub fn new(launcher: Launcher, is_live: bool, is_upgraded: bool) -> Self {
        let settings = Settings {
            content: Content::A,
            fix: Fix::Nothing,
            script: None,
            package: 0,
            has_tag: false,
            has_other_image: false,
            has_label: false,
        };
        Self {
            launcher,
            is_live,
            is_upgraded,
            has_raw_image: false,
            owner: "platform",
            settings,
            before: settings,
            keys: Keys {
                signer: 0,
                trust: vec![0],
                retired: Vec::new(),
            },
        }
    }

    pub fn edit(&mut self, edit: Edit) {
        let (was, settings, keys) = (self.settings, &mut self.settings, &mut self.keys);
        let newest = *keys.trust.last().unwrap();
        match edit {
            Edit::Content(content) => settings.content = content,
            Edit::Fix(fix) => settings.fix = fix,
            Edit::Script(script) => {
                let may_be_live = self.is_live && self.is_upgraded;
                settings.script = script.map(|script| Script {
                    is_live: script.is_live && may_be_live,
                    ..script
                });
            }
            Edit::Upgrade => self.is_upgraded = true,
            Edit::Package(package) => settings.package = package,
            Edit::Tag => settings.has_tag ^= true,
            Edit::Image => settings.has_other_image ^= true,
            Edit::Label => settings.has_label ^= true,
            Edit::Revert => *settings = self.before,
            Edit::RotateKey { .. } if keys.trust.len() == 1 => keys.trust.push(newest + 1),
            Edit::RotateKey { .. } if keys.signer != newest => keys.signer = newest,
            Edit::RotateKey { retires } => {
                let old = keys.trust.remove(0);
                if retires {
                    keys.retired.push(old);
                }
            }
            Edit::LoseKey => {
                keys.signer = newest + 1;
                keys.trust = vec![keys.signer];
            }
        }
        if self.settings != was {
            self.before = was;
        }
    }

    /// Whether a node with this base has all that the file pins, and pins no more.
    pub fn has_base(&self, base: &Manifest) -> bool {
        let own = self.fleet().groups[0].manifest.base();
        own.packages == base.packages
            && own.live_sections == base.live_sections
            && Fix::of(&own) == Fix::of(base)
            && Script::of(&own) == Script::of(base)
    }

    pub fn is_fix_live(&self) -> bool {
        self.is_live && self.is_upgraded
    }

    pub fn signer(&self) -> &'static SigningKey {
        &KEYS[self.keys.signer]
    }

    pub fn trust(&self) -> Vec<PublicKey> {
        public(&self.keys.trust)
    }

    fn text(&self) -> String {
        let settings = self.settings;
        let image = if settings.has_other_image {
            "ami-0000000c"
        } else {
            "ami-0000000e"
        };
        let launcher = match self.launcher {
            Launcher::Managed => format!("ami = '{image}'"),
            Launcher::SelfManaged => format!("kind = 'self-managed'\nami = '{image}'"),
            Launcher::Template => format!("kind = 'template'\nami = '{image}'"),
            Launcher::Karpenter if !self.has_raw_image => {
                format!("managed_by = 'karpenter'\nami = '{image}'")
            }
            Launcher::Karpenter => format!(
                "managed_by = 'karpenter'\nraw.karpenter.amiSelectorTerms = [{{ id = '{image}' }}]"
            ),
        };
        let mut packages = vec![PACKAGES[settings.package]];
        if settings.fix == Fix::Package {
            packages.push("jq");
        }
        let mut text = format!(
            "version = 1
            include = ['base.toml']
            owner = '{}'
            signing.key = '{}.key'
            [groups.{GROUP}]
            {launcher}
            size = {{ min = 0, max = 9, desired = 3 }}
            rollout.judge = 'true'
            node.live = {}
            node.packages = {packages:?}
            node.files.'{MOTD}'.content = '{:?}'\n",
            self.owner, self.keys.signer, self.is_live, settings.content
        );
        if settings.has_tag {
            text += "tags.cost = 'shared'\n";
        }
        if settings.has_label {
            text += "labels.team = 'data'\n";
        }
        text += &settings.fix.toml();
        if let Some(Script {
            text: word,
            is_live,
        }) = settings.script
        {
            text += &format!(
                "node.scripts = [{{ name = 'fix', run = 'echo {word}', when = 'once', check = 'true', live = {is_live} }}]\n"
            );
        }
        text
    }

    pub fn fleet(&self) -> Fleet {
        static LOADED: Mutex<BTreeMap<String, Arc<Fleet>>> = Mutex::new(BTreeMap::new());
        let text = self.text();
        let known = LOADED.lock().unwrap().get(&text).cloned();
        let loaded = known.unwrap_or_else(|| {
            let fleet = account::load(&text).unwrap_or_else(|error| panic!("{error}"));
            let mut all = LOADED.lock().unwrap();
            all.entry(text).or_insert(fleet.into()).clone()
        });
        let mut fleet = Fleet {
            trust: self.trust(),
            retired: public(&self.keys.retired),
            ..Fleet::clone(&loaded)
        };
        let manifest = &mut fleet.groups[0].manifest;
        assert_eq!(manifest.is_live(LiveSection::Modules), self.is_live);
        if !self.is_upgraded {
            manifest.live_sections.clear();
        }
        fleet
    }
}

fn public(numbers: &[usize]) -> Vec<PublicKey> {
    let mut keys: Vec<PublicKey> = numbers.iter().map(|it| KEYS[*it].public()).collect();
    keys.sort();
    keys
}
