# Every field of the spec, for the tests that generate configs.
ignition:
  version: 3.3.0
  config:
    merge:
      - source: data:,%7B%22ignition%22:%7B%22version%22:%223.3.0%22%7D%7D
  proxy:
    httpProxy: http://proxy.example.com:3128
    httpsProxy: http://proxy.example.com:3128
    noProxy:
      - example.org
  security:
    tls:
      certificateAuthorities:
        - source: data:,ca
        - source: https://example.com/ca.pem
          httpHeaders:
            - name: Authorization
              value: Bearer x
  timeouts:
    httpResponseHeaders: 5
    httpTotal: 60
kernelArguments:
  shouldExist:
    - quiet
  shouldNotExist:
    - nosmt
passwd:
  groups:
    - name: staff
      gid: 1001
      passwordHash: x
      shouldExist: true
      system: false
  users:
    - name: core
      passwordHash: $6$salt$hash
      sshAuthorizedKeys:
        - ssh-ed25519 AAAA
      uid: 1000
      gecos: Core
      homeDir: /home/core
      noCreateHome: false
      primaryGroup: core
      groups:
        - wheel
      noUserGroup: false
      noLogInit: false
      shell: /bin/bash
      system: false
      shouldExist: true
storage:
  directories:
    - path: /etc/d
      mode: 493
      overwrite: false
      user:
        id: 0
      group:
        name: root
  files:
    - path: /etc/d/a
      mode: 420
      overwrite: true
      user:
        name: root
      group:
        id: 0
      contents:
        source: data:,a
        compression: ""
        verification:
          hash: sha256-ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb
    - path: /etc/b
      contents:
        source: data:;base64,H4sIAAAAAAAAA0sEAEO+t+gBAAAA
        compression: gzip
      append:
        - source: data:,more
  links:
    - path: /etc/l
      target: /etc/b
      hard: false
      overwrite: false
  disks:
    - device: /dev/sdb
      wipeTable: true
      partitions:
        - number: 1
          label: data
          guid: 01234567-89ab-cdef-0123-456789abcdef
          typeGuid: 0fc63daf-8483-4772-8e79-3d69d8477de4
          sizeMiB: 100
          startMiB: 1
          resize: false
          shouldExist: true
          wipePartitionEntry: false
  filesystems:
    - device: /dev/sdb1
      format: xfs
      label: data
      path: /var/data
      uuid: 01234567-89ab-cdef-0123-456789abcdef
      options:
        - -f
      mountOptions:
        - noatime
      wipeFilesystem: true
  raid:
    - name: md
      level: raid1
      devices:
        - /dev/sdc
        - /dev/sdd
      spares: 0
      options:
        - --metadata=1.0
  luks:
    - name: vault
      device: /dev/sde
      label: vault
      uuid: 01234567-89ab-cdef-0123-456789abcdef
      keyFile:
        source: data:,key
      clevis:
        tang:
          - url: https://tang.example.com
            thumbprint: x
        threshold: 1
        tpm2: true
      options:
        - --cipher=aes
      wipeVolume: true
systemd:
  units:
    - name: a.service
      enabled: true
      mask: false
      contents: "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
      dropins:
        - name: 10-a.conf
          contents: "[Service]\nNice=1\n"
