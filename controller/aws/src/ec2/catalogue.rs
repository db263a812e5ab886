//! What a launch template refers to. Each is asked for alone, so that one wrong id hides no other.

use std::collections::BTreeMap;

use super::filter;
use crate::{Aws, Result, call::found, word};

/// An AMI.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Image {
    /// `x86_64` or `arm64`.
    pub architecture: String,
    /// The root volume's device name.
    pub root_device: String,
    /// The size of the root volume's snapshot.
    pub root_gib: Option<i32>,
}

/// An instance type.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InstanceType {
    /// Whether it is `arm64`; else it is `x86_64`.
    pub is_arm: bool,
    /// Whether it has NVIDIA GPUs.
    pub has_nvidia: bool,
    /// Whether it has Inferentia or Trainium chips.
    pub has_neuron: bool,
    /// Whether it has instance storage.
    pub has_instance_store: bool,
    /// How many EFA interfaces it takes.
    pub efa_interfaces: i32,
    /// The placement strategies that it supports.
    pub strategies: Vec<String>,
}

/// A subnet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subnet {
    /// Its VPC.
    pub vpc: String,
    /// Its availability zone.
    pub zone: String,
    /// Whether it gives its instances a public IPv4 address.
    pub gives_public_address: bool,
}

/// Which of a VPC's route tables lead to an internet gateway, which only a public address can use.
#[derive(Debug, Clone, Default)]
pub struct Routes {
    main: bool,
    own: BTreeMap<String, bool>,
}

impl Routes {
    /// Whether the subnet's table does: its own, or else the main one.
    pub fn is_public(&self, subnet: &str) -> bool {
        self.own.get(subnet).copied().unwrap_or(self.main)
    }
}

/// A capacity reservation or Capacity Block.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reservation {
    /// The instance type that it holds.
    pub instance_type: String,
    /// Its availability zone.
    pub zone: String,
    /// Whether it is a Capacity Block.
    pub is_block: bool,
    /// How many more instances it has room for.
    pub free: Option<i32>,
}

/// The one item that was asked for. EC2 has several codes for an id that names nothing.
fn only<T>(result: Result<Vec<T>>) -> Result<Option<T>> {
    match result {
        Err(error)
            if error.code == "InvalidInstanceType"
                || error.code.ends_with(".Malformed")
                || error.code.ends_with(".Unavailable") =>
        {
            Ok(None)
        }
        other => Ok(found(other)?.and_then(|mut items| items.pop())),
    }
}

impl Aws {
    /// The image, if this account can launch it.
    pub async fn image(&self, id: &str) -> Result<Option<Image>> {
        let image = only(pages!(self, "ec2:DescribeImages", id, self.ec2.describe_images().image_ids(id), images))?;
        Ok(image.filter(|image| word(image.state.as_ref()) == "available").map(|image| {
            let root = image
                .block_device_mappings
                .into_iter()
                .flatten()
                .find(|mapping| mapping.device_name == image.root_device_name);
            Image {
                architecture: word(image.architecture),
                root_device: word(image.root_device_name),
                root_gib: root.and_then(|root| root.ebs?.volume_size),
            }
        }))
    }

    /// The instance type, if the region has it.
    pub async fn instance_type(&self, name: &str) -> Result<Option<InstanceType>> {
        let request = self.ec2.describe_instance_types().instance_types(name.into());
        Ok(only(pages!(self, "ec2:DescribeInstanceTypes", name, request, instance_types))?.map(|info| {
            let mut architectures =
                info.processor_info.and_then(|processor| processor.supported_architectures).into_iter().flatten();
            let mut gpus = info.gpu_info.and_then(|gpus| gpus.gpus).into_iter().flatten();
            let strategies =
                info.placement_group_info.and_then(|placement| placement.supported_strategies).into_iter().flatten();
            let efa = info.network_info.filter(|network| network.efa_supported == Some(true));
            InstanceType {
                is_arm: architectures.any(|architecture| architecture.as_str() == "arm64"),
                has_nvidia: gpus.any(|gpu| word(gpu.manufacturer).eq_ignore_ascii_case("nvidia")),
                has_neuron: info.neuron_info.is_some() || name.starts_with("inf") || name.starts_with("trn"),
                has_instance_store: info.instance_storage_supported == Some(true),
                efa_interfaces: efa
                    .map_or(0, |network| network.efa_info.and_then(|efa| efa.maximum_efa_interfaces).unwrap_or(1)),
                strategies: strategies.map(|strategy| strategy.as_str().into()).collect(),
            }
        }))
    }

    /// The subnet, if there is one.
    pub async fn subnet(&self, id: &str) -> Result<Option<Subnet>> {
        let subnet =
            only(pages!(self, "ec2:DescribeSubnets", id, self.ec2.describe_subnets().subnet_ids(id), subnets))?;
        Ok(subnet.map(|subnet| Subnet {
            vpc: word(subnet.vpc_id),
            zone: word(subnet.availability_zone),
            gives_public_address: subnet.map_public_ip_on_launch == Some(true),
        }))
    }

    /// A VPC's default routes.
    pub async fn routes(&self, vpc: &str) -> Result<Routes> {
        let request = self.ec2.describe_route_tables().filters(filter("vpc-id", &[vpc]));
        let mut routes = Routes::default();
        for table in pages!(self, "ec2:DescribeRouteTables", vpc, request, route_tables)? {
            let mut defaults =
                table.routes().iter().filter(|route| route.destination_cidr_block() == Some("0.0.0.0/0"));
            let is_public = defaults.any(|route| word(route.gateway_id()).starts_with("igw-"));
            for link in table.associations() {
                routes.main |= is_public && link.main == Some(true);
                routes.own.extend(link.subnet_id.clone().map(|subnet| (subnet, is_public)));
            }
        }
        Ok(routes)
    }

    /// The VPC of the security group, if there is one.
    pub async fn security_group_vpc(&self, id: &str) -> Result<Option<String>> {
        let request = self.ec2.describe_security_groups().group_ids(id);
        Ok(only(pages!(self, "ec2:DescribeSecurityGroups", id, request, security_groups))?
            .map(|group| word(group.vpc_id)))
    }

    /// The id of the key pair, if there is one.
    pub async fn key_pair(&self, name: &str) -> Result<Option<String>> {
        let output = call!(self, "ec2:DescribeKeyPairs", name, self.ec2.describe_key_pairs().key_names(name));
        Ok(only(output.map(|output| output.key_pairs.unwrap_or_default()))?.map(|pair| word(pair.key_pair_id)))
    }

    /// The reservation, if there is one.
    pub async fn reservation(&self, id: &str) -> Result<Option<Reservation>> {
        let request = self.ec2.describe_capacity_reservations().capacity_reservation_ids(id);
        Ok(only(pages!(self, "ec2:DescribeCapacityReservations", id, request, capacity_reservations))?.map(
            |reservation| Reservation {
                instance_type: word(reservation.instance_type),
                zone: word(reservation.availability_zone),
                is_block: word(reservation.reservation_type) == "capacity-block",
                free: reservation.available_instance_count,
            },
        ))
    }
}
