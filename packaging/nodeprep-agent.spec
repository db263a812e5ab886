# packaging/build-packages lays the files out in the folder "tree", and gives agent_version.

# The agent is shipped as it was built, perhaps for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# What rpm can read from Amazon Linux 2 on, in FIPS mode too.
%global _binary_payload w9.gzdio
%global _binary_filedigest_algorithm 8
# The same input gives the same bytes.
%global _buildhost reproducible
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: nodeprep-agent
Version: %{agent_version}
Release: 1
Summary: Prepares an EKS node from a signed manifest before it joins
License: Apache-2.0
AutoReqProv: no

%description
The static agent, its unit, and the gate. With this package installed, kubelet
starts only on a boot in which the agent has verified and applied a manifest.

%install
cp -a "%{_topdir}/tree/." "%{buildroot}"

%post -f "%{_topdir}/scripts/after-install"

%preun -f "%{_topdir}/scripts/before-remove"

%postun -f "%{_topdir}/scripts/after-remove"

%files
%defattr(-,root,root,-)
/usr/bin/nodeprep-agent
/usr/lib/systemd/system/nodeprep.service
/usr/lib/systemd/system/kubelet.service.d
/usr/lib/systemd/system/nodeadm-run.service.d
/usr/lib/systemd/system/snap.kubelet-eks.daemon.service.d
%license /usr/share/licenses/nodeprep-agent
