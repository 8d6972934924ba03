login: &login
  username: shop
  password: "p#ss: word"
spring:
  profiles:
    active: dev
  datasource:
    dynamic:
      primary: writer
      druid:
        max-active: 10
        filters: stat
        wall:
          multi-statement-allow: true
      datasource:
        writer:
          <<: *login
          url: jdbc:p6spy:mysql://localhost/shop
        readOnly:
          username: reader
          <<: *login
          url: jdbc:mysql://localhost:3307/shop?useAffectedRows=true
          druid:
            max-active: 40
        legacy:
          url: jdbc:oracle:thin:@localhost:1521:old
---
spring:
  config.activate.on-profile: dev
  datasource.dynamic.druid.min-idle: 1
---
spring:
  profiles: prod
  datasource.dynamic.druid.min-idle: 7
