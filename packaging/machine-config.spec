# packaging/build-rpm makes both sources, and defines `commit` and `snapshot`.

# The release profile strips the programs.
%global debug_package %{nil}
%global _build_id_links none
# Not every rpmbuild leaves the version out of the directory of licences.
%global _docdir_fmt %%{NAME}

%global daemon_unit machine-config-daemon.service
%global oneshot_units machine-config-recover.service machine-config-complete.service
%global follow_unit machine-config-follow.timer
%global server_units machine-config-server.service machine-config-server.socket
%global firstboot_unit machine-config-daemon-firstboot.service

# Debian's rpmbuild has none of systemd's macros, and no file triggers to reload the units.
%if %{undefined systemd_post}
%define systemd_post() [ "$1" -ne 1 ] || systemctl --no-reload preset %{*} || :\
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :
%define systemd_preun() [ "$1" -ne 0 ] || systemctl --no-reload disable %{*} || :\
[ "$1" -ne 0 ] || [ ! -d /run/systemd/system ] || systemctl stop %{*} || :
%define systemd_postun() [ ! -d /run/systemd/system ] || systemctl daemon-reload || :
%define systemd_postun_with_restart() [ "$1" -eq 0 ] || [ ! -d /run/systemd/system ] || systemctl try-restart %{*} || :
%endif

Name:           machine-config
Version:        0.1.0
Release:        1%{?snapshot:.%{snapshot}}%{?dist}
Summary:        Keeps a host at a declared MachineConfig
# Ours, and what the linked crates add where they offer no Apache-2.0. crates.txt has the details.
License:        Apache-2.0 AND BSD-3-Clause AND CDLA-Permissive-2.0 AND ISC AND MIT
Source0:        %{name}-%{version}.tar.gz
Source1:        %{name}-%{version}-vendor.tar.gz

BuildRequires:  cargo
BuildRequires:  rust >= 1.95
BuildRequires:  gcc
BuildRequires:  /usr/bin/go-md2man
BuildRequires:  systemd-rpm-macros
Requires:       systemd
# For "mcdctl follow". Fedora CoreOS has both.
Suggests:       git-core openssh
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

%description
The programs that keep an RHCOS or Fedora CoreOS host at a MachineConfig, which
comes from a cluster, a git repository or local files. Every update can be
previewed, and is all or nothing. The installer of static pods and the plugin
"kubectl mcd" come with them.

%package cluster
Summary:        The cluster's side of machine-config
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description cluster
The operator, the controller, the server that gives new machines their Ignition
configs, and the manifests that install them in a cluster.

%prep
%setup -q -a 1
mkdir -p .cargo
cat >.cargo/config.toml <<'END'
source.crates-io.replace-with = "vendor"
source.vendor.directory = "vendor"
END

%build
# With a home of its own, Cargo can take nothing from the builder's caches.
export CARGO_HOME="$PWD/.cargo"
%{?commit:export MACHINE_CONFIG_COMMIT=%{commit}}
# The programs hold no date, yet a new one would have aws-lc compiled again.
env -u SOURCE_DATE_EPOCH cargo build --release --frozen
packaging/collect-licenses vendor licenses

%install
for part in base cluster; do
    DESTDIR=%{buildroot} PREFIX=%{_prefix} BUILD_DIR= packaging/install $part >$part.files
    # The pages are about to be compressed.
    sed -i '\|^%{_mandir}/|s|$|*|' $part.files
done
# Debian's rpmbuild tries this too, but its script does not work in dash.
gzip -9nr %{buildroot}%{_mandir}
install -d -m 0700 %{buildroot}%{_sysconfdir}/machine-config.d

%check
# The test suite would compile everything a second time, so this tries the very files that ship.
PATH=%{buildroot}%{_bindir}:$PATH
examples=%{buildroot}%{_datadir}/doc/%{name}/examples
mkdir check check/applied check/once
mcdctl apply --yes --root check/applied "$examples"
mcdctl verify --root check/applied
machine-config-daemon start --once-from "$examples/50-chrony.bu" --root-mount check/once --skip-reboot
cmp check/applied/etc/chrony.conf check/once/etc/chrony.conf

%post
%systemd_post %{daemon_unit} %{follow_unit} %{oneshot_units} %{firstboot_unit}
systemd-tmpfiles --create machine-config.conf || :

%preun
%systemd_preun %{daemon_unit} %{follow_unit} %{oneshot_units}
# The kubelet requires this one, and would be stopped with it.
[ "$1" -ne 0 ] || systemctl --no-reload disable %{firstboot_unit} || :

%postun
# Each one-shot can reboot the host, so an upgrade must not run them again.
%systemd_postun %{oneshot_units}
%systemd_postun_with_restart %{daemon_unit}

%post cluster
systemd-sysusers machine-config-cluster.conf || :
%systemd_post %{server_units}

%preun cluster
%systemd_preun %{server_units}

%postun cluster
%systemd_postun %{server_units}
%systemd_postun_with_restart machine-config-server.service

%files -f base.files
%license licenses/*
%dir %attr(0700,root,root) %{_sysconfdir}/machine-config.d
%dir %{_prefix}/lib/systemd/system/*.requires
%dir %{_datadir}/bash-completion
%dir %{_datadir}/bash-completion/completions
%dir %{_datadir}/fish
%dir %{_datadir}/fish/vendor_completions.d
%dir %{_datadir}/zsh
%dir %{_datadir}/zsh/site-functions
%dir %{_datadir}/doc/%{name}
%dir %{_datadir}/doc/%{name}/examples

%files cluster -f cluster.files
%dir %{_datadir}/%{name}
%dir %{_datadir}/%{name}/manifests
%dir %{_datadir}/%{name}/monitoring
