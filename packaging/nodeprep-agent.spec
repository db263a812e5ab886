# packaging/build-packages lays the files out in the folder "tree", and gives release_version.
%include %{_topdir}/rpm-settings

Name: nodeprep-agent
Version: %{release_version}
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
