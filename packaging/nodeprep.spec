# packaging/build-packages lays the files out in the folder "tree", and gives release_version.
%include %{_topdir}/rpm-settings

Name: nodeprep
Version: %{release_version}
Release: 1
Summary: Turns one fleet file into signed, gated EKS nodes
License: Apache-2.0
AutoReqProv: no

%description
The command for a workstation or a pipeline, with the agents that nodes pull.

%install
cp -a "%{_topdir}/tree/." "%{buildroot}"

%files
%defattr(-,root,root,-)
/usr/bin/nodeprep
/usr/lib/nodeprep
%license /usr/share/licenses/nodeprep
