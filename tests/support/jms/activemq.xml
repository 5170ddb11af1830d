<!-- The test broker. tests/support/activemq.py fills in the placeholders. -->
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="
         http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd
         http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans-2.0.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="throwaway" dataDirectory="data"
          useJmx="false" schedulerSupport="true">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue="small.>" memoryLimit="64kb" producerFlowControl="true">
            <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
          </policyEntry>
          <policyEntry queue="own.>">
            <deadLetterStrategy>
              <individualDeadLetterStrategy queuePrefix="DLQ." processNonPersistent="true"/>
            </deadLetterStrategy>
          </policyEntry>
          <policyEntry queue="expiring.>">
            <deadLetterStrategy>
              <individualDeadLetterStrategy queuePrefix="DLQ." expiration="3153600000000"/>
            </deadLetterStrategy>
          </policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
    <persistenceAdapter>
      <kahaDB directory="data/kahadb" journalMaxFileLength="8mb"/>
    </persistenceAdapter>
    <plugins>
      $authentication
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue=">" read="readers" write="writers" admin="readers"/>
              <authorizationEntry topic=">" read="readers" write="readers" admin="readers"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
      $statistics
    </plugins>
    <sslContext>
      <sslContext keyStore="file:server.p12" keyStoreType="PKCS12" keyStorePassword="$store_password"
                  trustStore="file:trusted.p12" trustStoreType="PKCS12" trustStorePassword="$store_password"/>
    </sslContext>
    <transportConnectors>
      <transportConnector name="plain" uri="tcp://127.0.0.1:$plain_port"/>
      <transportConnector name="tls" uri="ssl://127.0.0.1:$tls_port"/>
      <transportConnector name="mutual" uri="ssl://127.0.0.1:$mutual_tls_port?needClientAuth=true"/>
      <transportConnector name="strict" uri="tcp://127.0.0.1:$strict_port?wireFormat.maxFrameSize=65536&amp;wireFormat.maxInactivityDuration=1000&amp;wireFormat.maxInactivityDurationInitalDelay=1000"/>
    </transportConnectors>
  </broker>
</beans>
