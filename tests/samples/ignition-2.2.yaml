# The fields that spec 2 has in another shape, for the tests that generate configs.
kind: MachineConfig
metadata:
  name: old
spec:
  kernelArguments:
    - a=1 b="x y"
  kernelType: realtime
  osImageURL: example.com/os:1
  config:
    ignition:
      version: 2.2.0
      config:
        append:
          - source: https://example.com/more.ign
    passwd:
      users:
        - name: core
          sshAuthorizedKeys:
            - ssh-ed25519 AAAA
    storage:
      directories:
        - filesystem: root
          path: /etc/d
          mode: 0755
      files:
        - filesystem: root
          path: /etc/d/a
          mode: 420
          append: false
          user:
            name: root
          contents:
            source: data:,a
      links:
        - filesystem: root
          path: /etc/l
          target: /etc/d/a
      disks:
        - device: /dev/sdb
          partitions:
            - number: 1
              size: 2048
              start: 2048
      filesystems:
        - name: data
          mount:
            device: /dev/sdb1
            format: xfs
    systemd:
      units:
        - name: a.service
          enable: true
          contents: "[Install]\nWantedBy=multi-user.target\n"
          dropins:
            - name: 10-a.conf
